#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

namespace podring {

// Answers HTTP requests on a free port of 127.0.0.1, one at a time.
class LoopbackServer {
 public:
  // `responses` has the bytes to send for each path. An empty one is never answered.
  explicit LoopbackServer(std::map<std::string, std::string> responses)
      : responses_(std::move(responses)), listener_(socket(AF_INET, SOCK_STREAM, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (bind(listener_, generic, size) != 0 || listen(listener_, 4) != 0 ||
        getsockname(listener_, generic, &size) != 0) {
      throw std::runtime_error("cannot listen on the loopback interface");
    }
    host_ = "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    thread_ = std::thread([this] {
      for (int client = 0; (client = accept(listener_, nullptr, nullptr)) >= 0; close(client)) {
        Answer(client);
      }
    });
  }

  ~LoopbackServer() {
    shutdown(listener_, SHUT_RDWR);
    thread_.join();
    close(listener_);
  }

  static std::string Ok(const std::string& body) {
    return "HTTP/1.0 200 OK\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" + body;
  }

  static std::string Redirect(const std::string& location) {
    return "HTTP/1.0 302 Found\r\nLocation: " + location + "\r\n\r\n";
  }

  const std::string& host() const { return host_; }
  std::string url() const { return "http://" + host_; }
  int requests() const { return requests_; }

 private:
  void Answer(int client) {
    std::string request;
    char byte = 0;
    while (!request.ends_with("\r\n\r\n") && read(client, &byte, 1) == 1) request += byte;
    ++requests_;
    const size_t path = request.find(' ') + 1;
    const auto found = responses_.find(request.substr(path, request.find(' ', path) - path));
    const std::string response =
        found == responses_.end() ? "HTTP/1.0 404 Not Found\r\n\r\n" : found->second;
    if (response.empty()) {
      recv(client, &byte, 1, 0);  // Until the client hangs up.
    } else {
      send(client, response.data(), response.size(), MSG_NOSIGNAL);
    }
  }

  const std::map<std::string, std::string> responses_;
  const int listener_;
  std::string host_;
  std::atomic<int> requests_ = 0;
  std::thread thread_;
};

}  // namespace podring

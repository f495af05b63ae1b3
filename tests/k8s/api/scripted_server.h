#pragma once

#include <absl/strings/str_cat.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace podring::k8s {

// What to send for one request.
struct Step {
  static Step Answer(int code, const std::string& body, const std::string& headers = "") {
    return {{absl::StrCat("HTTP/1.1 ", code, " X\r\n", headers, "Content-Length: ", body.size(),
                          "\r\n\r\n", body)}};
  }

  // A stream that stays open and silent after these chunks.
  static Step Open(const std::vector<std::string>& chunks) {
    Step step = {{"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"}};
    for (const std::string& chunk : chunks) {
      step.pieces.push_back(absl::StrCat(absl::Hex(chunk.size()), "\r\n", chunk, "\r\n"));
    }
    return step;
  }

  static Step Ended(std::vector<std::string> chunks) {
    chunks.emplace_back();
    return Open(chunks);
  }

  static Step Broken(const std::vector<std::string>& chunks) { return {Open(chunks).pieces, true}; }
  static Step HangUp() { return {{}, true}; }
  static Step Silence() { return {}; }

  std::vector<std::string> pieces;
  bool hang_up = false;
};

// Answers HTTP/1.1 requests on a free port of 127.0.0.1 with one step each, in order. Requests
// beyond the script get 418.
class ScriptedServer {
 public:
  explicit ScriptedServer(std::vector<Step> script)
      : script_(std::move(script)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (bind(listener_, generic, size) != 0 || listen(listener_, 16) != 0 ||
        getsockname(listener_, generic, &size) != 0) {
      throw std::runtime_error("cannot listen on the loopback interface");
    }
    url_ = absl::StrCat("http://127.0.0.1:", ntohs(address.sin_port));
    thread_ = std::thread([this] { Accept(); });
  }

  ~ScriptedServer() {
    shutdown(listener_, SHUT_RDWR);
    thread_.join();
    close(listener_);
  }

  const std::string& url() const { return url_; }
  int connections() const { return connections_; }

  // Each with its headers and body.
  std::vector<std::string> requests() const {
    const std::lock_guard lock(mutex_);
    return requests_;
  }

 private:
  void Accept() {
    std::vector<std::pair<int, std::thread>> clients;
    for (int client = 0; (client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      ++connections_;
      clients.emplace_back(client, [this, client] {
        while (Serve(client)) {
        }
        shutdown(client, SHUT_RDWR);
      });
    }
    for (auto& [client, thread] : clients) {
      shutdown(client, SHUT_RDWR);
      thread.join();
      close(client);
    }
  }

  bool Serve(int client) {
    std::string request;
    for (char byte = 0; !request.ends_with("\r\n\r\n"); request += byte) {
      if (read(client, &byte, 1) != 1) return false;
    }
    constexpr std::string_view kLength = "Content-Length: ";
    if (const size_t at = request.find(kLength); at != request.npos) {
      std::string body(std::stoul(request.substr(at + kLength.size())), '\0');
      recv(client, body.data(), body.size(), MSG_WAITALL);
      request += body;
    }
    std::unique_lock lock(mutex_);
    const size_t index = requests_.size();
    requests_.push_back(request);
    lock.unlock();
    const Step step = index < script_.size() ? script_[index] : Step::Answer(418, "unscripted");
    for (const std::string& piece : step.pieces) {
      send(client, piece.data(), piece.size(), MSG_NOSIGNAL);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return !step.hang_up;
  }

  const std::vector<Step> script_;
  const int listener_;
  std::string url_;
  std::atomic<int> connections_ = 0;
  mutable std::mutex mutex_;
  std::vector<std::string> requests_;
  std::thread thread_;
};

}  // namespace podring::k8s

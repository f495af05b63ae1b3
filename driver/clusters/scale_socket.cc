#include "driver/clusters/scale_socket.h"

#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <optional>
#include <random>
#include <set>
#include <utility>

namespace podring {
namespace {

constexpr std::string_view kSocketPrefix = "podring-scale-1/";

// The server's first packet. A client may then send a number, which the server repeats.
struct Greeting {
  Cluster::Bounds bounds;
  std::array<char, 1024> name{};
};

int NewSocket() { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); }

// Calls bind or connect.
template <typename Call>
bool AtAddress(Call call, int socket, std::string_view address) {
  sockaddr_un place = {.sun_family = AF_UNIX};
  const size_t length = address.copy(place.sun_path + 1, sizeof(place.sun_path) - 1);
  return call(socket, reinterpret_cast<sockaddr*>(&place),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)) == 0;
}

// So that neither end can make the other wait for long.
void LimitWaits(int socket) {
  const timeval limit = {.tv_sec = 2};
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
  setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

std::optional<ucred> PeerOf(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer;
}

template <typename T>
bool SendPacket(int socket, const T& packet) {
  return send(socket, &packet, sizeof(packet), MSG_NOSIGNAL) == sizeof(packet);
}

template <typename T>
bool ReceivePacket(int socket, T& packet) {
  return recv(socket, &packet, sizeof(packet), 0) == sizeof(packet);
}

std::optional<LocalJob> Call(const std::string& address, std::optional<int> executors) {
  const int line = NewSocket();
  const absl::Cleanup closer = [line] { close(line); };
  LimitWaits(line);
  Greeting greeting;
  if (!AtAddress(connect, line, address) || !ReceivePacket(line, greeting)) return std::nullopt;
  const std::optional<ucred> peer = PeerOf(line);
  if (!peer || (geteuid() != 0 && peer->uid != geteuid())) return std::nullopt;
  if (executors && (!SendPacket(line, *executors) || !ReceivePacket(line, *executors))) {
    return std::nullopt;
  }
  greeting.name.back() = '\0';
  return LocalJob{.address = address,
                  .pid = peer->pid,
                  .name = greeting.name.data(),
                  .bounds = greeting.bounds};
}

}  // namespace

ScaleSocket::ScaleSocket(std::string name, std::function<void(int executors)> on_scale)
    : name_(std::move(name)), on_scale_(std::move(on_scale)), socket_(NewSocket()) {
  const std::string address = absl::StrCat(kSocketPrefix, std::random_device()());
  if (AtAddress(bind, socket_, address) && listen(socket_, SOMAXCONN) == 0) {
    server_ = std::jthread([this] { Serve(); });
  } else {
    spdlog::warn("`podring scale` cannot reach this job: {}", std::strerror(errno));
  }
}

ScaleSocket::~ScaleSocket() {
  shutdown(socket_, SHUT_RDWR);
  server_ = {};
  close(socket_);
}

void ScaleSocket::Serve() {
  while (true) {
    const int line = accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC);
    if (line < 0 && (errno == EINTR || errno == ECONNABORTED)) continue;
    if (line < 0) return;
    const absl::Cleanup closer = [line] { close(line); };
    const std::optional<ucred> peer = PeerOf(line);
    if (!peer || (peer->uid != 0 && peer->uid != geteuid())) continue;
    LimitWaits(line);
    Greeting greeting = {.bounds = bounds_};
    name_.copy(greeting.name.data(), greeting.name.size());
    int executors = 0;
    if (!SendPacket(line, greeting) || !ReceivePacket(line, executors)) continue;
    on_scale_(executors);
    SendPacket(line, executors);
  }
}

std::vector<LocalJob> FindLocalJobs() {
  std::set<std::string> addresses;
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const size_t start = line.find(absl::StrCat(" @", kSocketPrefix));
    if (start != line.npos) addresses.insert(line.substr(start + 2));
  }
  std::vector<LocalJob> jobs;
  for (const std::string& address : addresses) {
    if (std::optional<LocalJob> job = Call(address, std::nullopt)) jobs.push_back(*std::move(job));
  }
  return jobs;
}

absl::Status ScaleLocalJob(const LocalJob& job, int executors) {
  ABSL_RETURN_IF_ERROR(CheckScale(executors, job.bounds));
  if (Call(job.address, executors)) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("process ", job.pid, " does not answer; check that its job still runs"));
}

}  // namespace podring

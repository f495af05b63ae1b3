#include "executor/collective/grpc/socket.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <string_view>
#include <tuple>

#include "common/range.h"

namespace podring {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

using Resolved = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Resolved Resolve(std::string_view host, const std::string& port) {
  const std::string bare(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(bare.c_str(), port.c_str(), &hints, &found) != 0) found = nullptr;
  return {found, freeaddrinfo};
}

// BBR spreads a burst over time, by a timer that costs a quarter of a large all-reduce. At short
// distances CUBIC behaves as Reno does, and Linux lets any process choose that.
void AvoidPacing(int file) {
  constexpr std::string_view kReno = "reno";
  std::array<char, 16> name{};
  socklen_t size = name.size() - 1;
  getsockopt(file, IPPROTO_TCP, TCP_CONGESTION, name.data(), &size);
  if (!std::string_view(name.data()).starts_with("bbr")) return;
  setsockopt(file, IPPROTO_TCP, TCP_CONGESTION, kReno.data(), kReno.size());
}

}  // namespace

absl::StatusOr<Socket> Socket::Listen(const std::string& host, int port) {
  if (const Resolved here = Resolve(host, std::to_string(port))) {
    Socket listener(socket(here->ai_family, SOCK_STREAM | kSocketFlags, 0));
    if (listener.file_ < 0) return absl::ErrnoToStatus(errno, "cannot open a socket for its peers");
    // The connections of the last generation linger on a fixed port.
    if (port != 0) listener.Set(SOL_SOCKET, SO_REUSEADDR, 1);
    AvoidPacing(listener.file_);  // Callers inherit it, and so never start out paced.
    if (bind(listener.file_, here->ai_addr, here->ai_addrlen) == 0 &&
        listen(listener.file_, SOMAXCONN) == 0) {
      return listener;
    }
    if (errno == EADDRINUSE && port != 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot listen on port ", port, " of ", host,
                       ": it is in use; no other container of an executor's pod may listen there"));
    }
    if (errno != EADDRNOTAVAIL) return absl::ErrnoToStatus(errno, "cannot listen for its peers");
  }
  return absl::InvalidArgumentError(
      absl::StrCat("cannot listen on '", host, "': it is no address of this machine"));
}

Socket Socket::Dial(const std::string& address, absl::Duration silence) {
  const size_t colon = address.rfind(':');
  const Resolved there = Resolve(address.substr(0, colon), address.substr(colon + 1));
  if (there == nullptr) return Socket(-1);
  Socket caller(socket(there->ai_family, SOCK_STREAM | kSocketFlags, 0));
  caller.Tune(silence);
  AvoidPacing(caller.file_);
  std::ignore = connect(caller.file_, there->ai_addr, there->ai_addrlen);
  return caller;
}

Socket::~Socket() {
  if (file_ >= 0) close(file_);
}

int Socket::port() const {
  sockaddr_in6 own{};  // IPv4's address is shorter, and has its port in the same place.
  socklen_t size = sizeof(own);
  getsockname(file_, reinterpret_cast<sockaddr*>(&own), &size);
  return ntohs(own.sin6_port);
}

absl::StatusOr<std::optional<Socket>> Socket::Accept(absl::Duration silence) const {
  Socket caller(accept4(file_, nullptr, nullptr, kSocketFlags));
  if (caller.file_ >= 0) {
    caller.Tune(silence);
    return caller;
  }
  // After these the caller still waits, and would wake every poll.
  if (errno != EMFILE && errno != ENFILE) return std::nullopt;
  return absl::InternalError("an executor has too many open files for its peers; raise ulimit -n");
}

// The probes span `silence`, so that no shorter outage can swallow them all.
void Socket::Tune(absl::Duration silence) const {
  constexpr int64_t kLongestPeriod = 32'767;  // Linux's.
  const int64_t seconds = absl::ToInt64Seconds(absl::Ceil(silence, absl::Seconds(1)));
  const auto period = static_cast<int>(std::clamp<int64_t>(seconds / 4, 1, kLongestPeriod));
  Set(IPPROTO_TCP, TCP_NODELAY, 1);
  Set(IPPROTO_TCP, TCP_KEEPIDLE, period);
  Set(IPPROTO_TCP, TCP_KEEPINTVL, period);
  Set(IPPROTO_TCP, TCP_KEEPCNT, static_cast<int>(CeilDiv(seconds, period)) + 1);
  Set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

bool Socket::Unanswered() const {
  tcp_info info{};
  socklen_t size = sizeof(info);
  getsockopt(file_, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info.tcpi_state == TCP_SYN_SENT || info.tcpi_retransmits > 0;
}

void Socket::Set(int level, int option, int value) const {
  setsockopt(file_, level, option, &value, sizeof(value));
}

}  // namespace podring

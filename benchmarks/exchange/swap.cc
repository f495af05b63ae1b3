#include "benchmarks/exchange/swap.h"

#include <absl/log/absl_check.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/steady_clock.h"

namespace podring::exchange {

double TimeSwap(Connection& connection, int rank, int64_t bytes) {
  constexpr int64_t kWarmUps = 2;
  const int64_t repeats = std::clamp<int64_t>((64 << 20) / bytes, 5, 101);
  const int64_t floats = bytes / sizeof(float);
  std::vector<float> outgoing(floats);
  std::vector<float> incoming(floats);
  const auto line_up = [&] {
    const std::byte mine{};
    std::byte theirs{};
    connection.Swap({&mine, 1}, {&theirs, 1});
  };
  std::vector<double> seconds;
  for (int64_t round = 0; round < kWarmUps + repeats; ++round) {
    const auto pattern = [&](int64_t i, int sender) {
      return static_cast<float>(static_cast<int>(i + round) % 251 + sender);
    };
    for (int64_t i = 0; i < floats; ++i) outgoing[i] = pattern(i, rank);
    line_up();
    const absl::Time start = SteadyNow();
    connection.Swap(std::as_bytes(std::span(outgoing)),
                    std::as_writable_bytes(std::span(incoming)));
    if (round >= kWarmUps) seconds.push_back(absl::ToDoubleSeconds(SteadyNow() - start));
    line_up();
    for (int64_t i = 0; i < floats; ++i) ABSL_QCHECK_EQ(incoming[i], pattern(i, 1 - rank));
  }
  std::ranges::sort(seconds);
  return seconds[repeats / 2];
}

// A library does not show its sockets, so every file is tried.
void UseReno() {
  constexpr std::string_view kReno = "reno";
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int file = std::stoi(entry.path().filename());
    setsockopt(file, IPPROTO_TCP, TCP_CONGESTION, kReno.data(), kReno.size());
  }
}

}  // namespace podring::exchange

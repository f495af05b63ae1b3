#include "k8s/log_relay.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "common/logging.h"

namespace podring::k8s {

void LogRelay::Follow(const std::string& pod, const PodState& state) {
  if (!state.has_log || followers_.contains(pod)) return;
  if (open_ >= kMostLogs && state.exit_code.value_or(0) == 0) {
    return std::call_once(noted_full_, [] {
      spdlog::info("showing the logs of {} pods at a time, and of any other that fails", kMostLogs);
    });
  }
  ++open_;
  // A log that has ended gives its thread back.
  for (auto& [earlier, follower] : followers_) {
    if (follower.valid() &&
        follower.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
      follower = {};
    }
  }
  const LogRequest request = {.pod = pod, .container = state.container, .follow = true};
  followers_[pod] = std::async(std::launch::async, [this, request] {
    const char* clear_progress_bar = LogsToTerminal() ? "\r\033[K" : "";
    const auto print = [&](std::string_view line) {
      std::fprintf(stderr, "%s%.*s\n", clear_progress_bar, static_cast<int>(line.size()),
                   line.data());
    };
    const absl::Status read = client_.ReadLog(request, print, stop_.get_token());
    --open_;
    if (read.ok() || absl::IsCancelled(read) || absl::IsNotFound(read)) return;
    std::call_once(warned_, [&] {
      spdlog::warn("{}", Refused("show the log of pod " + request.pod, read).message());
    });
  });
}

void LogRelay::Drain(absl::Duration limit) const {
  const auto deadline = std::chrono::steady_clock::now() + absl::ToChronoMilliseconds(limit);
  for (const auto& [pod, follower] : followers_) {
    if (follower.valid()) follower.wait_until(deadline);
  }
}

}  // namespace podring::k8s

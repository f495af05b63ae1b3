#include "storage/retry.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <thread>

#include "storage/uri.h"

namespace podring::storage {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kFirstPause{10};
constexpr std::chrono::milliseconds kMaxPause{1000};

int64_t Seconds(Clock::duration duration) {
  return std::chrono::duration_cast<std::chrono::seconds>(duration).count();
}

}  // namespace

absl::Status Retrier::Run(std::string_view uri, absl::FunctionRef<absl::Status()> attempt) {
  const Clock::time_point start = Clock::now();
  bool warned_here = false;
  bool known = answered_;
  for (auto pause = kFirstPause;; pause = std::min(2 * pause, kMaxPause)) {
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status)) {
      answered_ = true;
      if (warned_here) warned_ = false;
      return status;
    }
    known = known || answered_;
    const Clock::duration waited = Clock::now() - start;
    if (waited >= (known ? patience_.for_return : patience_.for_first_answer)) {
      answered_ = false;  // So that cleaning up does not wait as long again.
      if (warned_here) warned_ = false;
      return Fault(absl::StatusCode::kInternal, uri,
                   absl::StrCat(server_, known ? " stayed away for " : " could not be reached in ",
                                Seconds(waited), " s (", status.message(), "); ",
                                known ? "run again once it is back" : fix_));
    }
    if (known && waited >= patience_.before_warning && !warned_.exchange(true)) {
      warned_here = true;
      spdlog::warn("{} is away ({}); waiting up to {} s for it", server_, status.message(),
                   Seconds(patience_.for_return));
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace podring::storage

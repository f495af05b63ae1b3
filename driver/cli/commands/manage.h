// `podring status`, `logs`, `wait` and `kill`.
#pragma once

#include <absl/time/time.h>

#include <string>

#include "driver/cli/console/outcome.h"
#include "driver/clusters/launch_options.h"

namespace podring {

struct ManageCommand {
  enum class Verb { kStatus, kLogs, kWait, kKill };

  Verb verb = Verb::kStatus;
  LaunchOptions launch;
  std::string job = "*";
  bool follow = false;
  bool json = false;
  absl::Duration timeout = absl::InfiniteDuration();
  bool must_match = true;  // spark-submit's --kill and --status succeed if there is no such job.
};

// `wait` exits with the job's code, so its own failures have others, as those of timeout(1) do.
inline constexpr int kWaitTimedOut = 124;
inline constexpr int kWaitFailed = 125;

// Returns the exit code.
int Manage(const ManageCommand& command);

}  // namespace podring

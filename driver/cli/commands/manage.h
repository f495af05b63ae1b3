// `podring status`, `logs` and `kill`.
#pragma once

#include <string>

#include "driver/cli/console/outcome.h"
#include "driver/clusters/launch_options.h"

namespace podring {

struct ManageCommand {
  enum class Verb { kStatus, kLogs, kKill };

  Verb verb = Verb::kStatus;
  LaunchOptions launch;
  std::string job = "*";
  bool follow = false;
  bool must_match = true;  // spark-submit's --kill and --status succeed if there is no such job.
};

ExitCode Manage(const ManageCommand& command);

}  // namespace podring

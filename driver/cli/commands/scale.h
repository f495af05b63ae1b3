// `podring scale`.
#pragma once

#include <string>

#include "driver/cli/console/outcome.h"
#include "driver/clusters/launch_options.h"

namespace podring {

struct ScaleCommand {
  LaunchOptions launch;
  bool master_given = false;  // If not, a job on this machine comes before one on Kubernetes.
  std::string job;
  int executors = 0;
};

ExitCode Scale(const ScaleCommand& command);

}  // namespace podring

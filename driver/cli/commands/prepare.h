#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>
#include <vector>

#include "driver/cli/console/outcome.h"
#include "driver/clusters/launcher.h"
#include "podring/podring.h"

namespace podring {

struct PrepareCommand {
  std::string input;
  DataOptions reading;
  std::string output;
  std::vector<std::string> formats = {"csv", "tfrecord"};
  std::optional<int> partitions;  // Default: one for each executor.
  bool overwrite = false;
};

// What can be checked before any executor starts.
absl::Status CheckPrepare(const Launcher& launcher, const PrepareCommand& command);

ExitCode Prepare(const Launcher& launcher, const PrepareCommand& command);

}  // namespace podring

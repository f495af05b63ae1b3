#pragma once

#include <string>
#include <variant>
#include <vector>

#include "driver/cli/commands/apply.h"
#include "driver/cli/commands/bench.h"
#include "driver/cli/commands/doctor.h"
#include "driver/cli/commands/explain.h"
#include "driver/cli/commands/prepare.h"
#include "driver/cli/commands/train.h"
#include "driver/cli/console/outcome.h"
#include "driver/cli/submission/script.h"
#include "driver/clusters/launch_options.h"

namespace podring {

// A command that needs executors.
struct JobCommand {
  LaunchOptions launch;
  std::variant<TrainCommand, ApplyCommand, ExplainCommand, PrepareCommand, DoctorCommand,
               ScriptCommand, BenchCommand>
      work;
  std::vector<std::string> arguments;  // That ask for `work`, for a driver elsewhere.
};

// Runs it here, submits it or prints its objects. Returns the exit code.
int RunJob(JobCommand command);

}  // namespace podring

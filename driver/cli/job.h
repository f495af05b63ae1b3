#pragma once

#include <string>
#include <variant>
#include <vector>

#include "driver/cli/apply.h"
#include "driver/cli/bench.h"
#include "driver/cli/doctor.h"
#include "driver/cli/explain.h"
#include "driver/cli/outcome.h"
#include "driver/cli/prepare.h"
#include "driver/cli/script.h"
#include "driver/cli/train.h"
#include "driver/launch_options.h"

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

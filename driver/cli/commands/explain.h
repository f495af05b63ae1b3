#pragma once

#include "driver/cli/commands/train.h"
#include "driver/cli/console/outcome.h"
#include "driver/clusters/launcher.h"

namespace podring {

// It takes all of a training job, so that only the command's word need change.
struct ExplainCommand {
  TrainCommand job;
};

// `podring explain`: prints each stage of a step, its kernel and its time.
ExitCode Explain(Launcher launcher, const ExplainCommand& command);

}  // namespace podring

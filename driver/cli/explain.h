#pragma once

#include "driver/cli/outcome.h"
#include "driver/cli/train.h"
#include "driver/launcher.h"

namespace podring {

// It takes all of a training job, so that only the command's word need change.
struct ExplainCommand {
  TrainCommand job;
};

// `podring explain`: prints each stage of a step, its kernel and its time.
ExitCode Explain(Launcher launcher, const ExplainCommand& command);

}  // namespace podring

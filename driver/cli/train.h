#pragma once

#include "driver/cli/outcome.h"
#include "driver/launcher.h"
#include "podring/podring.h"

namespace podring {

struct TrainCommand {
  FitOptions fit;
  SaveOptions save;  // Nothing is saved if its output is empty.
};

// `podring train`: fits, evaluates and saves. No executor is left when it returns.
ExitCode Train(Launcher launcher, TrainCommand command);

}  // namespace podring

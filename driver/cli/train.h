#pragma once

#include "driver/cli/outcome.h"
#include "podring/podring.h"

namespace podring {

struct TrainCommand {
  ContextOptions context;
  FitOptions fit;
  SaveOptions save;  // Nothing is saved if its output is empty.
};

// `podring train`: fits, evaluates and saves. No executor is left when it returns.
ExitCode Train(TrainCommand command);

}  // namespace podring

#pragma once

#include <string>
#include <vector>

#include "common/range.h"
#include "driver/cli/console/outcome.h"
#include "driver/clusters/launcher.h"
#include "driver/watch/server.h"
#include "podring/podring.h"

namespace podring {

struct WatchOptions {
  watch::ServerOptions server;
  bool no_server = false;
  std::string tensorboard;  // A folder, or empty.
  Range traced_steps;       // From 0.
};

struct TrainCommand {
  FitOptions fit;
  SaveOptions save;  // Nothing is saved if its output is empty.
  WatchOptions watch;
  std::vector<std::string> command_line;  // As it was typed, for the job's page.
};

// With checkpoints in the output's subfolder, if the job has an output and no --checkpoint-dir.
FitOptions SavingByDefault(const TrainCommand& command);

// `podring train`: fits, evaluates and saves. No executor is left when it returns.
ExitCode Train(Launcher launcher, TrainCommand command);

}  // namespace podring

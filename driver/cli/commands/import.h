#pragma once

#include <string>

#include "driver/cli/console/outcome.h"
#include "driver/clusters/launch_options.h"
#include "podring/podring.h"

namespace podring {

struct ImportCommand {
  LaunchOptions launch;            // Always local.
  FitOptions job = {.model = ""};  // What tracing needs to know of the jobs that will use the file.
  std::string output;
  bool overwrite = false;
};

// `podring import`: writes a model, with its weights and its recipe, as one .podring file.
ExitCode Import(const ImportCommand& command);

}  // namespace podring

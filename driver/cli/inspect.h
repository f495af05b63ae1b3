#pragma once

#include <string>

#include "driver/cli/outcome.h"
#include "podring/podring.h"

namespace podring {

struct InspectCommand {
  std::string data;
  DataOptions reading;
  std::string contact_sheet;
  bool overwrite = false;
};

// Reads the dataset in this process, and describes it on standard output.
ExitCode Inspect(const InspectCommand& command);

}  // namespace podring

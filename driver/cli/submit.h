#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "driver/cli/command_line.h"

namespace podring {

// Parses the words after `podring`, over any launch options of `submit`: given here, or inherited
// through a script. It exports their S3 properties, so call it before any thread starts.
absl::StatusOr<CliCommand> ParseArguments(const std::vector<std::string>& arguments);

}  // namespace podring

#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>

#include "driver/cli/command_line.h"

namespace podring {

// From the words after `podring submit`. It exports the S3 properties, so call it before any
// thread starts.
absl::StatusOr<CliCommand> ParseSubmit(std::span<const std::string> arguments);

}  // namespace podring

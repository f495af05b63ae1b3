#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <variant>

#include "data/fetch.h"
#include "driver/cli/train.h"

namespace podring {

// The answer to --help or --version.
struct PrintCommand {
  std::string text;
};

using CliCommand = std::variant<PrintCommand, TrainCommand, FetchOptions>;

// Checks only the form of the arguments. Whether their values make a job is the library's concern.
absl::StatusOr<CliCommand> ParseCommandLine(int argc, const char* const* argv);

}  // namespace podring

// A job file: a command's flags as the keys of a YAML map.
#pragma once

#include <absl/status/statusor.h>

#include <CLI/CLI.hpp>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace podring {

void AddJobFileFlag(CLI::App& command);

struct JobFile {
  std::string uri;                     // Empty if there is none.
  std::vector<std::string> arguments;  // Each as --NAME=VALUE, to go before the command line's.
};

// Reads the file that --job names in `given`, the command's own arguments. It leaves out the flags
// that those override, and the flags in `settled`.
absl::StatusOr<JobFile> ReadJobFile(const CLI::App& command, std::span<const std::string> given,
                                    std::set<std::string> settled);

}  // namespace podring

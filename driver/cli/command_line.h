#pragma once

#include <absl/status/statusor.h>

#include <set>
#include <string>
#include <variant>
#include <vector>

#include "data/fetch/fetch.h"
#include "driver/cli/commands/export.h"
#include "driver/cli/commands/import.h"
#include "driver/cli/commands/inspect.h"
#include "driver/cli/commands/manage.h"
#include "driver/cli/commands/scale.h"
#include "driver/cli/job.h"

namespace podring {

// The answer to --help, --version or a shell.
struct PrintCommand {
  std::string text;
};

using CliCommand = std::variant<PrintCommand, JobCommand, ManageCommand, ScaleCommand, FetchOptions,
                                InspectCommand, ImportCommand, ExportCommand>;

// Checks only the form of the arguments. Whether their values make a job is the library's concern.
absl::StatusOr<CliCommand> ParseCommandLine(const std::vector<std::string>& arguments,
                                            const LaunchOptions& defaults = {});

// The flags that take no value, of all commands.
std::set<std::string> Switches();

}  // namespace podring

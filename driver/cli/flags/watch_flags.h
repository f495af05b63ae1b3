#pragma once

#include <CLI/CLI.hpp>

#include "driver/cli/commands/train.h"

namespace podring {

void AddWatchFlags(CLI::App& app, WatchOptions& watch);

// It takes effect as it is parsed, so that even a refusal of the command line has that format.
void AddLogFormatFlag(CLI::App& app);

}  // namespace podring

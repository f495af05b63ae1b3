#pragma once

#include <CLI/CLI.hpp>

#include "driver/cli/commands/bench.h"

namespace podring {

void AddBenchFlags(CLI::App& app, BenchCommand& command);

}  // namespace podring

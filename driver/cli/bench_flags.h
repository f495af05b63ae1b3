#pragma once

#include <CLI/CLI.hpp>

#include "driver/cli/bench.h"

namespace podring {

void AddBenchFlags(CLI::App& app, BenchCommand& command);

}  // namespace podring

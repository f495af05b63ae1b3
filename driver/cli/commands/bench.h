#pragma once

#include <absl/status/status.h>

#include "driver/bench/suite.h"
#include "driver/cli/console/outcome.h"
#include "driver/clusters/launcher.h"
#include "podring/podring.h"

namespace podring {

struct BenchCommand {
  bench::SuiteOptions suite;
  SaveOptions save;  // The tables are only printed if its output is empty.
};

// What can be checked before a driver's pod starts.
absl::Status CheckBench(const Launcher& launcher, BenchCommand command);

// `podring bench`: measures, prints and saves. No executor is left when it returns.
ExitCode Bench(Launcher launcher, const BenchCommand& command);

}  // namespace podring

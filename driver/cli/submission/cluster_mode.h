#pragma once

#include "driver/cli/submission/submission.h"
#include "driver/clusters/launcher.h"

namespace podring {

// Submits the command and, unless it is to be detached, follows its driver to the end. Returns the
// driver's exit code. A driver that cannot start, or Ctrl-C, deletes the job. After SIGTERM or
// SIGHUP the job goes on, as it does after spark-submit's end, unless its files are still on their
// way.
int RunInCluster(const Launcher& launcher, const DriverCommand& driver_command);

}  // namespace podring

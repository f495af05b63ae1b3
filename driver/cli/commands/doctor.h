#pragma once

#include "driver/cli/console/outcome.h"
#include "driver/clusters/launcher.h"

namespace podring {

struct DoctorCommand {};

// `podring doctor`: tries all that a job needs of its cluster, short of training.
ExitCode Doctor(const Launcher& launcher);

}  // namespace podring

// What a command with a model needs of a driver's pod. The model is traced, imported and checked
// here, as far as its files can be seen, so that the pod needs neither Python nor the user's
// source.
#pragma once

#include <absl/status/status.h>

#include "driver/cli/commands/apply.h"
#include "driver/cli/submission/submission.h"
#include "driver/clusters/launcher.h"
#include "podring/podring.h"

namespace podring {

absl::Status AddTraining(const Launcher& launcher, FitOptions fit, DriverCommand& driver_command);

absl::Status AddApplying(const Launcher& launcher, ApplyCommand command,
                         DriverCommand& driver_command);

}  // namespace podring

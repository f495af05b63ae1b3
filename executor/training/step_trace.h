#pragma once

#include "executor/training/runner.h"
#include "proto/control.pb.h"

namespace podring {

// The laps of the runner's stopwatch, without the step and the executor.
proto::StepTrace TraceOfLaps(Runner& runner);

}  // namespace podring

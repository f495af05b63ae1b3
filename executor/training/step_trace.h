#pragma once

#include "executor/training/compiled_model.h"
#include "proto/control.pb.h"

namespace podring {

// The laps of the model's stopwatch, without the step and the executor.
proto::StepTrace TraceOfLaps(CompiledModel& compiled);

}  // namespace podring

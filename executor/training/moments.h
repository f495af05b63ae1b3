// An optimizer's moments on their way from one job to the next.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>

#include "executor/engine/optim/optimizer.h"
#include "models/files/optimizer_state.h"

namespace podring {

// A moment that `state` lacks stays as it is. INVALID_ARGUMENT for one of another size.
absl::Status LoadMoments(const OptimizerState& state, const Model& model, Optimizer& optimizer);

// After `steps` of this job, with lagging rows brought up to date. It changes nothing.
absl::StatusOr<OptimizerState> CopyMoments(const Model& model, Optimizer& optimizer, int64_t steps);

}  // namespace podring

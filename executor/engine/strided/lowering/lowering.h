// Turns ATen calls into a strided program.
#pragma once

#include <optional>
#include <span>

#include "executor/engine/strided/ir/program.h"
#include "models/graph/model.h"

namespace podring::strided {

// None unless every call can be lowered. `outputs` are the ids of batches that the calls compute.
// Invariant calls are lowered as they are needed, and left to LibTorch if they cannot be.
std::optional<Program> Lower(const Model& model, std::span<const int> calls,
                             std::span<const int> outputs, bool bf16);

}  // namespace podring::strided

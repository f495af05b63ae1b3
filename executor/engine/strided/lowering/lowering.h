// Turns ATen calls into a strided program.
#pragma once

#include <optional>
#include <span>

#include "executor/engine/strided/ir/program.h"
#include "models/graph/model.h"

namespace podring::strided {

struct LoweringOptions {
  int capacity = 1;   // The most samples in a pass.
  bool bf16 = false;  // Whether large products may round their factors.
};

// None unless every call can be lowered. `outputs` are the ids of batches that the calls compute.
// Invariant calls are lowered as they are needed, and left to LibTorch if they cannot be.
std::optional<Program> Lower(const Model& model, std::span<const int> calls,
                             std::span<const int> outputs, LoweringOptions options);

}  // namespace podring::strided

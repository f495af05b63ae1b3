// From ATen calls to a program.
#pragma once

#include <optional>
#include <span>

#include "executor/engine/ops/fused/program.h"

namespace podring::tuned {

// Computes the values with the ids in `outputs`. None if any of the calls is beyond it.
std::optional<Program> Lower(const Model& model, std::span<const int> calls,
                             std::span<const int> outputs);

}  // namespace podring::tuned

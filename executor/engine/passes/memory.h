// The third pass: where each value and each gradient is.
#pragma once

#include <vector>

#include "executor/engine/passes/layouts.h"
#include "executor/host/arena.h"

namespace podring {

// A tensor for each of a schedule's operands.
struct Memory {
  struct Step {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    bool has_backward = false;
  };

  std::vector<Step> steps;
  std::vector<Tensor> given;
  std::vector<Tensor> outputs;
};

// In training every buffer has memory of its own, since backward may need any. A gradient lives
// only from its buffer's last reader back to the step that wrote it, so gradients take turns. In
// evaluation the buffers do.
Memory AssignMemory(const Model& model, const Schedule& schedule, Arena& arena);

}  // namespace podring

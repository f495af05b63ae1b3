// The second pass: the layout in which each value is kept, and the reorders between layouts.
#pragma once

#include <vector>

#include "executor/engine/passes/fusion.h"

namespace podring {

// Stages and the buffers that they pass to each other. A value has a buffer for each layout in
// which it is read, and shares them with its views.
struct Schedule {
  struct Operand {
    int value = 0;   // Its id.
    int buffer = 0;  // An index.
  };
  struct Step {
    const Group* group = nullptr;  // Null for a reorder.
    std::vector<Operand> inputs;
    std::vector<Operand> outputs;
  };

  std::vector<Layout> buffers;
  std::vector<Step> steps;
  std::vector<Operand> given;    // The graph's inputs and then its labels. They are row-major.
  std::vector<Operand> outputs;  // In the layouts in which they are computed.
};

// Each group gets the layout that its op names, and LibTorch gets `rows`. The schedule points to
// the groups.
Schedule AssignLayouts(const Model& model, std::span<const Group> groups, Layout rows,
                       Layout lanes);

}  // namespace podring

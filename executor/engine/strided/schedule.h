// Cuts a program into stages, and works out its backward pass.
#pragma once

#include <cstdint>
#include <vector>

#include "executor/engine/strided/ir/program.h"

namespace podring::strided {

// A gradient that is set to zero before anything adds to it.
struct Clearing {
  int buffer = 0;
  Place place;
  int64_t size = 0;  // Of a sample, unless the buffer is shared.
};

struct Task {
  Op* op = nullptr;
  bool has_backward = false;
  bool recomputed =
      false;  // Whether backward runs it forward again, which saves keeping its result.
  bool feeds_total = false;
  std::vector<Clearing> clearings;  // Of gradients by sample, before its backward.
  int64_t prepared = 0;             // Its offset in the scratch.
};

// The gradient of a shared buffer, to which a stage adds.
struct SharedGradient {
  int buffer = 0;
  bool begun = false;  // Whether a later stage has written to it, so that it must not be cleared.
  int64_t size = 0;
  Place total;
  Place part;  // Where parts other than the first sum theirs, if the stage's body adds to it.
};

// A stage takes a tile of samples through its whole body while they are in the cache.
struct StagePlan {
  std::vector<Task> prelude;  // These run first, once for the whole batch.
  std::vector<Task> body;     // One heavy op at most, and the cheap ones around it.
  std::vector<SharedGradient> shared_gradients;
  std::vector<Clearing> untouched;  // Gradients by sample that it owes, but no op gives.
  int64_t tile = 1;
  // Offsets in the scratch, and in each part's.
  int64_t first_part = 0;
  int64_t part_floats = 0;
  int64_t op_scratch = 0;
  int64_t gemm_scratch = 0;
};

// Drops the ops that lead to no output, and settles `has_gradient` and `accumulate` of the others'
// operands. The plans point to the ops. Places are left for AssignPlaces.
std::vector<StagePlan> Schedule(Program& program, const StageContext& context);

// The tensor of the context that is this input or output, or null.
const Tensor* OuterTensor(const Buffer& buffer, const StageContext& context);

}  // namespace podring::strided

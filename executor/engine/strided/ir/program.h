// What a run of calls is lowered to: ops on views of buffers.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "executor/engine/strided/ir/op.h"

namespace podring::strided {

// It is a temporary of floats, unless one of the fields after `per_sample` is set.
struct Buffer {
  int64_t size = 0;         // Of a sample, or else in all.
  bool per_sample = false;  // Or else all samples share it, as they do weights.

  DType dtype = DType::kFloat32;  // Only conversions take any other.
  std::optional<int> input;       // The id of a value that comes from another stage,
  std::optional<int> output;      // or that goes to one.
  const Variable* variable = nullptr;
  std::optional<float> constant;
  bool pinned = false;  // Whether it needs the same address in every pass.
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<std::unique_ptr<Op>> ops;
};

}  // namespace podring::strided

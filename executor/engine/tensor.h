// A batch of one of a graph's values, in memory.
#pragma once

#include <algorithm>
#include <cstdint>

#include "common/tensor_type.h"

namespace podring {

// A batch is stored as [block][value][lane], with sample s in lane s % lanes of block s / lanes.
// One lane makes this row-major, as in PyTorch. With more, the batch is in the vector lanes.
//
// Lanes without a sample hold finite values and zero gradients, so sums of gradients ignore them.
struct Layout {
  int lanes = 1;
  int blocks = 1;

  bool row_major() const { return lanes == 1; }
  int capacity() const { return lanes * blocks; }
  // How many lanes of `block` hold one of a batch's `samples`.
  int Valid(int block, int samples) const { return std::clamp(samples - block * lanes, 0, lanes); }
  // Where a sample's first value is; its next ones follow every `lanes` values.
  int64_t Offset(const Shape& shape, int64_t sample) const {
    return sample / lanes * shape.size() * lanes + sample % lanes;
  }

  friend bool operator==(Layout, Layout) = default;
};

// As one stage sees it.
struct Tensor {
  TensorType type;
  Shape shape;  // The type's, as image kernels see it.
  Layout layout;
  void* data = nullptr;
  float* gradient = nullptr;  // Null if backward needs none.
  bool accumulate = false;    // Whether backward adds to `gradient` or overwrites it.

  float* values() const { return static_cast<float*>(data); }  // If it is float32.
};

}  // namespace podring

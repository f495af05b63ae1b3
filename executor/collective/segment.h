#pragma once

#include <optional>

#include "common/range.h"

namespace podring {

// A part of the array that replicas exchange in each step.
struct Segment {
  Range range;
  // The one replica that fills it, whose values are copied. Without one, all replicas' are summed.
  std::optional<int> source;
  bool bf16 = false;  // Whether each value and each partial sum is rounded, to halve the bytes.
};

}  // namespace podring

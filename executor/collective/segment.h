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
  // Whether only a part of it is in use: its first float, and as many more as the bits of that
  // count. It has a source, which fills it in the first of its executor's arrays.
  bool counted = false;
};

}  // namespace podring

#pragma once

#include <optional>
#include <span>

#include "common/range.h"

namespace podring {

// A part of the array that replicas exchange in each step.
struct Segment {
  Range range;
  // The one replica that fills it, whose values are copied. Without one, all replicas' are summed.
  std::optional<int> source;
  bool bf16 = false;  // Whether each value and each partial sum is rounded, to halve the bytes.
};

inline int64_t WireBytes(std::span<const Segment> segments) {
  int64_t bytes = 0;
  for (const Segment& segment : segments) bytes += segment.range.size() * (segment.bf16 ? 2 : 4);
  return bytes;
}

}  // namespace podring

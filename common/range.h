#pragma once

#include <algorithm>
#include <cstdint>

namespace podring {

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDiv(value, multiple) * multiple;
}

// The integers in [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end == begin; }
  constexpr bool contains(int64_t value) const { return begin <= value && value < end; }

  // One of `parts` contiguous pieces whose sizes differ by at most one, the longer ones first.
  // Samples are dealt to replicas, replicas to executors and work to cores by this one rule.
  constexpr Range Part(int64_t index, int64_t parts) const {
    const auto start = [&](int64_t i) {
      return begin + i * (size() / parts) + std::min(i, size() % parts);
    };
    return {.begin = start(index), .end = start(index + 1)};
  }

  // Likewise, but cut only at multiples of `unit` from the beginning.
  constexpr Range AlignedPart(int64_t index, int64_t parts, int64_t unit) const {
    const Range units = Range{.end = CeilDiv(size(), unit)}.Part(index, parts);
    return {.begin = std::min(begin + units.begin * unit, end),
            .end = std::min(begin + units.end * unit, end)};
  }

  friend constexpr bool operator==(Range, Range) = default;
};

}  // namespace podring

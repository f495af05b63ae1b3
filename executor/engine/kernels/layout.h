// Moves between the lane layout and row-major matrices.
#pragma once

#include "executor/engine/kernels/vector.h"

namespace podring::kernels::PODRING_ISA {

// Each round rotates the bits of an element's (row, column) index by one place.
inline void TransposeSquare(const float* source, int64_t source_stride, Sink target,
                            int64_t target_stride) {
  Vec rows[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) rows[i] = Load(source + i * source_stride);
#pragma GCC unroll 4
  for (int distance = 1; distance < kLanes; distance *= 2) {
    Vec next[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      next[i] = Alternate<0>(rows[2 * i], rows[2 * i + 1], distance);
      next[i + kLanes / 2] = Alternate<1>(rows[2 * i], rows[2 * i + 1], distance);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) Emit(target, i * target_stride, rows[i]);
}

inline void Transpose(const float* source, int64_t source_stride, int64_t rows, int64_t columns,
                      Sink target, int64_t target_stride) {
  for (int64_t top = 0; top < rows; top += kLanes) {
    for (int64_t left = 0; left < columns; left += kLanes) {
      const float* from = source + top * source_stride + left;
      float* to = target.data + left * target_stride + top;
      if (top + kLanes <= rows && left + kLanes <= columns) {
        TransposeSquare(from, source_stride, {.data = to, .accumulate = target.accumulate},
                        target_stride);
        continue;
      }
      for (int64_t y = 0; y < kLanes && top + y < rows; ++y) {
        for (int64_t x = 0; x < kLanes && left + x < columns; ++x) {
          float& cell = to[x * target_stride + y];
          cell = from[y * source_stride + x] + (target.accumulate ? cell : 0);
        }
      }
    }
  }
}

inline void Restride(const float* source, int64_t source_stride, int64_t length, const float* bias,
                     float* target, int64_t target_stride) {
  for (int64_t i = 0; i < length; ++i) {
    const Vec v = Load(source + i * source_stride);
    Store(target + i * target_stride, bias != nullptr ? v + bias[i] : v);
  }
}

inline void AddLaneSums(const float* x, int64_t length, float* sums) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) {
    const Vec totals = LaneSums<kLanes>(reinterpret_cast<const Vec*>(x + i * kLanes));
    Store(sums + i, Load(sums + i) + totals);
  }
  for (; i < length; ++i) sums[i] += LaneSum(Load(x + i * kLanes));
}

}  // namespace podring::kernels::PODRING_ISA

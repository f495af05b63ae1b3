// Moves between the lane layout and row-major matrices.
#pragma once

#include "executor/engine/kernels/vector.h"

namespace podring::kernels::PODRING_ISA {

// Each round rotates the bits of an element's (row, column) index by one place.
[[gnu::always_inline]] inline void TransposeSquare(Vec (&rows)[kLanes]) {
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
}

// Of at most a square.
[[gnu::always_inline]] inline void TransposePiece(const float* source, int64_t source_stride,
                                                  int64_t rows, int64_t columns, Sink target,
                                                  int64_t target_stride) {
  Vec square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    square[i] = i < rows ? LoadFirst(source + i * source_stride, columns) : Vec{};
  }
  TransposeSquare(square);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (i < columns) EmitFirst(target, i * target_stride, square[i], rows);
  }
}

inline void TransposeEdge(const float* source, int64_t source_stride, int64_t rows, int64_t columns,
                          Sink target, int64_t target_stride) {
  // Only AVX-512 stores part of a vector quickly.
  if (kLanes == 16 && rows * columns > 4 * kLanes) {
    return TransposePiece(source, source_stride, rows, columns, target, target_stride);
  }
  for (int64_t row = 0; row < rows; ++row, source += source_stride, ++target.data) {
    for (int64_t column = 0; column < columns; ++column) {
      float& to = target.data[column * target_stride];
      to = target.accumulate ? to + source[column] : source[column];
    }
  }
}

[[gnu::noinline]] inline void Transpose(const float* source, int64_t source_stride, int64_t rows,
                                        int64_t columns, Sink target, int64_t target_stride) {
  for (int64_t top = 0; top < rows; top += kLanes) {
    for (int64_t left = 0; left < columns; left += kLanes) {
      const float* from = source + top * source_stride + left;
      const Sink to = {.data = target.data + left * target_stride + top,
                       .accumulate = target.accumulate};
      if (top + kLanes <= rows && left + kLanes <= columns) {
        TransposePiece(from, source_stride, kLanes, kLanes, to, target_stride);
      } else {
        TransposeEdge(from, source_stride, Min(kLanes, rows - top), Min(kLanes, columns - left), to,
                      target_stride);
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

inline void SumLanes(const float* x, int64_t length, Sink sums) {
  assert(length < kLanes || IsAligned(x));
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) {
    Emit(sums, i, LaneSums<kLanes>(reinterpret_cast<const Vec*>(x + i * kLanes)));
  }
  for (; i < length; ++i) {
    sums.data[i] = LaneSum(Load(x + i * kLanes)) + (sums.accumulate ? sums.data[i] : 0);
  }
}

}  // namespace podring::kernels::PODRING_ISA

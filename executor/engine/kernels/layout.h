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

// A run of 3x3 filters is transposed with whole vectors, since partial stores that overlap stall.
// Nine has no factor in common with the lanes, so of nine such vectors exactly one has a given tap
// in each lane. Blends collect those, and one shuffle puts them in order.
inline constexpr int kTaps3x3 = 9;

template <int kFirst, int kStep>
[[gnu::always_inline]] inline Vec EveryNthLane(Vec v) {
  return [&]<int... kI>(std::integer_sequence<int, kI...>) {
    return __builtin_shufflevector(v, v, ((kFirst + kI * kStep) & (kLanes - 1))...);
  }(LaneIndices{});
}

template <typename F>
[[gnu::always_inline]] inline void ForEachTap(const F& visit) {
  [&]<int... kTap>(std::integer_sequence<int, kTap...>) {
    (visit.template operator()<kTap>(), ...);
  }(std::make_integer_sequence<int, kTaps3x3>{});
}

// The lanes of a run's kVector-th vector that hold kTap come from `chosen`.
template <int kVector, int kTap>
[[gnu::always_inline]] inline Vec BlendTap(Vec chosen, Vec others) {
  return [&]<int... kI>(std::integer_sequence<int, kI...>) {
    return __builtin_shufflevector(
        chosen, others, ((kVector * kLanes + kI) % kTaps3x3 == kTap ? kI : kLanes + kI)...);
  }(LaneIndices{});
}

[[gnu::flatten]] inline void SplitTaps(const float* filters, Sink taps, int64_t tap_stride) {
  Vec run[kTaps3x3];
  ForEachTap([&]<int kVector> { run[kVector] = Load(filters + kVector * kLanes); });
  ForEachTap([&]<int kTap> {
    Vec mixed = run[0];
    ForEachTap([&]<int kVector> { mixed = BlendTap<kVector, kTap>(run[kVector], mixed); });
    Emit(taps, kTap * tap_stride, EveryNthLane<kTap, kTaps3x3>(mixed));
  });
}

[[gnu::flatten]] inline void JoinTaps(const float* taps, int64_t tap_stride, Sink filters) {
  static_assert(kTaps3x3 * kTaps3x3 % kLanes == 1, "The shuffle must undo that of SplitTaps.");
  Vec mixed[kTaps3x3];
  ForEachTap([&]<int kTap> {
    mixed[kTap] = EveryNthLane<-kTap * kTaps3x3, kTaps3x3>(Load(taps + kTap * tap_stride));
  });
  ForEachTap([&]<int kVector> {
    Vec v = mixed[0];
    ForEachTap([&]<int kTap> { v = BlendTap<kVector, kTap>(mixed[kTap], v); });
    Emit(filters, kVector * kLanes, v);
  });
}

// This and the next are never inlined into Transpose's loops. There the compiler would step the
// address of every row in a variable of its own, on the stack, which takes longer than the work.
[[gnu::noinline, gnu::flatten]] inline void TransposeWhole(const float* source,
                                                           int64_t source_stride, Sink target,
                                                           int64_t target_stride) {
  TransposePiece(source, source_stride, kLanes, kLanes, target, target_stride);
}

[[gnu::noinline]] inline void TransposeEdge(const float* source, int64_t source_stride,
                                            int64_t rows, int64_t columns, Sink target,
                                            int64_t target_stride) {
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
  for (; columns == kTaps3x3 && source_stride == kTaps3x3 && rows >= kLanes; rows -= kLanes) {
    SplitTaps(source, target, target_stride);
    source += kLanes * kTaps3x3;
    target.data += kLanes;
  }
  for (; rows == kTaps3x3 && target_stride == kTaps3x3 && columns >= kLanes; columns -= kLanes) {
    JoinTaps(source, source_stride, target);
    source += kLanes;
    target.data += kLanes * kTaps3x3;
  }
  for (int64_t top = 0; top < rows; top += kLanes) {
    for (int64_t left = 0; left < columns; left += kLanes) {
      const float* from = source + top * source_stride + left;
      const Sink to = {.data = target.data + left * target_stride + top,
                       .accumulate = target.accumulate};
      if (top + kLanes <= rows && left + kLanes <= columns) {
        TransposeWhole(from, source_stride, to, target_stride);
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

// What the kernels of strided stages have in common.
#pragma once

#include "executor/engine/kernels/draw.h"
#include "executor/engine/kernels/strided/table.h"
#include "executor/engine/kernels/vector.h"

namespace podring::kernels::PODRING_ISA {

inline constexpr float kInfinity = __builtin_inff();

constexpr int64_t Vectors(int64_t floats) { return (floats + kLanes - 1) / kLanes; }

// The part of a matrix that begins at (i, j). A null one stays null.
inline Matrix Shifted(Matrix m, int64_t i, int64_t j) {
  if (m.data != nullptr) m.data += i * m.row + j * m.column;
  return m;
}
inline float* RowOf(Matrix m, int64_t i) { return Shifted(m, i, 0).data; }

inline Vec ReadOr(const float* array, Stretch s, float absent) {
  return array != nullptr ? s.Read(array) : Splat(absent);
}

inline void EmitRow(float* row, bool accumulate, Stretch s, Vec v) {
  if (row != nullptr) EmitFirst({.data = row, .accumulate = accumulate}, s.first, v, s.count);
}

inline Vec Max(Vec a, Vec b) { return a > b ? a : b; }

// The factors by which dropout multiplies the units `first`, `first + step` and so on.
inline Vec DropoutFactors(const Dropout& dropout, int64_t first, int64_t step) {
  using Bits = uint32_t __attribute__((vector_size(kLanes * 4)));
  const Bits units = __builtin_bit_cast(Bits, LaneNumbers()) * static_cast<uint32_t>(step) +
                     static_cast<uint32_t>(first);
  return Draw(dropout.key, units) >= dropout.threshold ? Splat(dropout.scale) : Vec{};
}

// Combines term(Stretch) over an array, lane by lane. Lanes past its end count as `neutral`.
template <typename Term, typename Combine>
[[gnu::always_inline]] inline Vec Fold(int64_t floats, float neutral, const Term& term,
                                       const Combine& combine) {
  constexpr int kChains = 4;  // They hide each other's latency.
  Vec chains[kChains] = {Splat(neutral), Splat(neutral), Splat(neutral), Splat(neutral)};
  int64_t i = 0;
  for (; i + kChains * kLanes <= floats; i += kChains * kLanes) {
#pragma GCC unroll 4
    for (int c = 0; c < kChains; ++c) {
      chains[c] = combine(chains[c], term(Stretch{.first = i + c * kLanes, .count = kLanes}));
    }
  }
  for (; i < floats; i += kLanes) {
    const auto count = static_cast<int>(Min(kLanes, floats - i));
    const Vec v = term(Stretch{.first = i, .count = count});
    chains[0] = combine(chains[0], LaneNumbers() < count ? v : Splat(neutral));
  }
  return combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
}

template <typename Term>
[[gnu::always_inline]] inline float SumOf(int64_t floats, const Term& term) {
  return LaneSum(Fold(floats, 0, term, [](Vec a, Vec b) { return a + b; }));
}

inline float SumOfRow(const float* x, int64_t floats) {
  return SumOf(floats, [&](Stretch s) { return s.Read(x); });
}

}  // namespace podring::kernels::PODRING_ISA

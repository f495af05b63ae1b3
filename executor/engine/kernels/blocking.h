// Turns run-time sizes into the compile-time sizes of register blocks.
#pragma once

#include "executor/engine/kernels/vector.h"

namespace podring::kernels::PODRING_ISA {

// The most rows for a block of accumulators with this many columns. An operand for each column and
// one more must fit in the registers beside it, and each row takes a general register.
constexpr int RowsFor(int columns) { return Min(8, kRegisters * 3 / 4 / columns); }

// Calls f.template operator()<n>(), for 1 <= n <= kMax.
template <int kMax, typename F>
[[gnu::always_inline]] inline void WithConstant(int64_t n, const F& f) {
  if constexpr (kMax > 1) {
    if (n < kMax) return WithConstant<kMax - 1>(n, f);
  }
  assert(n == kMax);
  f.template operator()<kMax>();
}

// Cuts [0, total) into the fewest groups of at most kMax, of nearly equal sizes because a small
// group cannot hide the latency of its additions. Calls f.template operator()<size>(first).
template <int kMax, typename F>
[[gnu::always_inline]] inline void ForEachGroup(int64_t total, const F& f) {
  assert(total > 0 && total <= INT32_MAX);
  const auto groups = static_cast<int>((total + kMax - 1) / kMax);
  const int size = static_cast<int>(total) / groups;
  const int longer = static_cast<int>(total) % groups;
  for (int64_t group = 0, first = 0; group < groups; ++group) {
    const int64_t count = size + (group < longer ? 1 : 0);
    WithConstant<kMax>(count, [&]<int kCount> { f.template operator()<kCount>(first); });
    first += count;
  }
}

}  // namespace podring::kernels::PODRING_ISA

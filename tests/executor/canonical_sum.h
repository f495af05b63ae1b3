// Sums in the orders that docs/architecture.md promises, written without the code under test.
#pragma once

#include <cmath>
#include <random>
#include <vector>

#include "common/bf16.h"
#include "executor/collective/links.h"
#include "executor/collective/schedule.h"

namespace podring {

using Floats = std::vector<float>;
using Segments = std::vector<Segment>;

inline Segments Whole(int64_t length) { return {{.range = {.end = length}}}; }

// Of many magnitudes, so that any other order of summing changes bits.
inline std::vector<Floats> RandomArrays(int replicas, int64_t length, std::mt19937& random) {
  std::vector<Floats> arrays(replicas, Floats(length));
  for (Floats& array : arrays) {
    for (float& x : array) {
      const auto bits = static_cast<int32_t>(random());
      x = std::ldexp(static_cast<float>(bits), (bits & 7) - 31);
    }
  }
  return arrays;
}

inline float RoundIf(bool bf16, float x) { return bf16 ? RoundToBf16(x) : x; }

inline float SumByHalves(const Floats* arrays, size_t count, int64_t i, bool bf16) {
  if (count == 1) return RoundIf(bf16, (*arrays)[i]);
  const size_t half = (count + 1) / 2;
  return RoundIf(
      bf16, SumByHalves(arrays, half, i, bf16) + SumByHalves(arrays + half, count - half, i, bf16));
}

inline Floats CanonicalSum(const std::vector<Floats>& arrays, const Segments& segments,
                           SumOrder order) {
  Floats sum(arrays.front().size());
  int64_t chunks = 0;
  for (const auto& [range, source, bf16] : segments) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      if (!source && order == SumOrder::kTree) {
        sum[i] = SumByHalves(arrays.data(), arrays.size(), i, bf16);
        continue;
      }
      const size_t first = (chunks + (i - range.begin) / kChunkFloats) % arrays.size();
      sum[i] = RoundIf(bf16, arrays[source.value_or(first)][i]);
      for (size_t k = 1; k < arrays.size() && !source; ++k) {
        sum[i] = RoundIf(bf16, sum[i] + RoundIf(bf16, arrays[(first + k) % arrays.size()][i]));
      }
    }
    chunks += CeilDiv(range.size(), kChunkFloats);
  }
  return sum;
}

}  // namespace podring

// What an all-reduce does to a chunk's values. Each result is the same in every instruction set.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "common/bf16.h"
#include "common/for_each_isa.h"

namespace podring {

// `sum` may be `a` or `b`. Of two NaNs a CPU keeps the first, so all become one, and a + b is b + a
// in every bit.
PODRING_FOR_EACH_ISA inline void AddFloats(const float* a, const float* b, int64_t floats,
                                           float* sum) {
#pragma omp simd
  for (int64_t i = 0; i < floats; ++i) {
    const float value = a[i] + b[i];
    sum[i] = std::isnan(value) ? std::numeric_limits<float>::quiet_NaN() : value;
  }
}

PODRING_FOR_EACH_ISA inline void RoundAllToBf16(float* values, int64_t floats) {
#pragma omp simd
  for (int64_t i = 0; i < floats; ++i) values[i] = RoundToBf16(values[i]);
}

// The second half of the rounded values goes into the empty low bits of the first.
PODRING_FOR_EACH_ISA inline void PackBf16(const float* values, int64_t floats, float* packed) {
  const int64_t pairs = floats / 2;
  const float* second = values + (floats - pairs);
#pragma omp simd
  for (int64_t i = 0; i < pairs; ++i) {
    packed[i] = std::bit_cast<float>(std::bit_cast<uint32_t>(values[i]) |
                                     std::bit_cast<uint32_t>(second[i]) >> 16);
  }
  if (floats % 2 != 0) packed[pairs] = values[pairs];
}

PODRING_FOR_EACH_ISA inline void UnpackBf16(const float* packed, int64_t floats, float* values) {
  const int64_t pairs = floats / 2;
  float* second = values + (floats - pairs);
#pragma omp simd
  for (int64_t i = 0; i < pairs; ++i) {
    const auto bits = std::bit_cast<uint32_t>(packed[i]);
    values[i] = std::bit_cast<float>(bits & 0xFFFF0000);
    second[i] = std::bit_cast<float>(bits << 16);
  }
  if (floats % 2 != 0) values[pairs] = packed[pairs];
}

}  // namespace podring

// bfloat16: the upper half of a float32.
#pragma once

#include <cstdint>

namespace podring {

// To the nearest, and ties to even. NaN stays NaN. It is static, so that the kernels of each
// instruction set get a copy of their own.
static constexpr float RoundToBf16(float x) {
  constexpr uint32_t kQuietBit = 0x00400000;
  const auto bits = __builtin_bit_cast(uint32_t, x);
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  const uint32_t rounded = is_nan ? bits | kQuietBit : bits + 0x7FFF + (bits >> 16 & 1);
  return __builtin_bit_cast(float, rounded & 0xFFFF0000);
}

}  // namespace podring

// The random bits that decide whether dropout keeps a value.
#pragma once

#include <cstdint>

namespace podring::kernels {

// `unit` is the value's place in its sample, or a vector of such places. The multipliers are those
// of Wellons' hash prospector. Each instruction set gets a copy of its own, since it is static.
template <typename Bits>
[[gnu::always_inline]] static inline Bits Draw(uint64_t key, Bits unit) {
  Bits x = unit + static_cast<uint32_t>(key);
  x = (x ^ x >> 16) * 0x21f0aaadU;
  return (x ^ x >> 15 ^ static_cast<uint32_t>(key >> 32)) * 0x735a2d97U;
}

}  // namespace podring::kernels

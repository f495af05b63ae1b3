// Which values dropout keeps. Every kind of stage draws alike, so both engines drop the same units.
#pragma once

#include <cstdint>

#include "common/random.h"
#include "common/range.h"
#include "executor/engine/kernels/draw.h"

namespace podring {

// A value is dropped if its draw is below this.
inline uint64_t DropThreshold(double probability) {
  return static_cast<uint64_t>(probability * 0x1p32);
}

inline float KeptScale(double probability) { return static_cast<float>(1 / (1 - probability)); }

// Sets mask[i * stride], for each i in `units`, to 0 with the given probability, or else to `kept`.
inline void FillMask(RandomKey key, double probability, float kept, Range units, int64_t stride,
                     float* mask) {
  const uint64_t threshold = DropThreshold(probability);
  // A table, because a branch here is a coin toss for the predictor.
  const float factors[] = {0, kept};
  for (int64_t i = units.begin; i < units.end; ++i) {
    mask[i * stride] = factors[kernels::Draw(key.bits(), static_cast<uint32_t>(i)) >= threshold];
  }
}

}  // namespace podring

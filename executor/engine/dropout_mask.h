#pragma once

#include <cstdint>

#include "common/random.h"

namespace podring {

// Writes the factors by which dropout multiplies one sample's values, `stride` floats apart.
// Both backends use it, so they drop the same units.
inline void FillDropoutMask(RandomKey sample_key, double probability, int64_t size, int64_t stride,
                            float* mask) {
  const auto threshold = static_cast<float>(probability);
  const auto scale = static_cast<float>(1 / (1 - probability));
  for (int64_t i = 0; i < size; ++i) {
    // A product, because a branch here is a coin toss for the predictor.
    mask[i * stride] = scale * static_cast<float>(sample_key.Child(i).Unit() >= threshold);
  }
}

}  // namespace podring

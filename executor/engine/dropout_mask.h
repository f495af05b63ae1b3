#pragma once

#include <cstdint>

#include "common/random.h"
#include "common/range.h"

namespace podring {

// Sets mask[i * stride], for each i in `units`, to 0 with the given probability, or else to `kept`.
inline void FillMask(RandomKey key, double probability, float kept, Range units, int64_t stride,
                     float* mask) {
  const auto threshold = static_cast<float>(probability);
  // A table, because a branch here is a coin toss for the predictor.
  const float factors[] = {0, kept};
  for (int64_t i = units.begin; i < units.end; ++i) {
    mask[i * stride] = factors[key.Child(i).Unit() >= threshold];
  }
}

// Writes the factors by which dropout multiplies some of one sample's values. LibTorch's stages
// draw alike, so both engines drop the same units.
inline void FillDropoutMask(RandomKey sample_key, double probability, Range units, int64_t stride,
                            float* mask) {
  const auto scale = static_cast<float>(1 / (1 - probability));
  FillMask(sample_key, probability, scale, units, stride, mask);
}

}  // namespace podring

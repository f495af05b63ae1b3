#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "models/model.h"

namespace podring {

// The values of everything in a model's state_dict.
struct Weights {
  std::vector<float> state;  // Laid out as Model describes.
  // Each batch-norm node's num_batches_tracked. It is only ever the count of training steps, so
  // executors never see it.
  std::map<int, int64_t> batches_tracked;
};

// Draws from the distributions that PyTorch's modules start with.
Weights InitialWeights(const Model& model, uint64_t seed);

}  // namespace podring

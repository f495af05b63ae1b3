#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "models/graph/model.h"

namespace podring {

// The values of a model's variables, but for the constants that its graph holds.
struct Weights {
  std::vector<float> state;  // Laid out as Model describes.
  // By name. They only ever count training steps, so executors never see them.
  std::map<std::string, int64_t> counters;
};

// Draws from the distributions that PyTorch's modules start with. The model is a GraphBuilder's.
Weights InitialWeights(const Model& model, uint64_t seed);

// Copies in as many bytes as the variable has, or none for a counter of 0. False for a constant.
bool Assign(Weights& weights, const Variable& variable, std::string_view bytes);

std::string_view BytesOf(const Model& model, const Weights& weights, const Variable& variable);

void CountSteps(const Model& model, int64_t steps, Weights& weights);

}  // namespace podring

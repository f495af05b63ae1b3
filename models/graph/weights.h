#pragma once

#include <absl/strings/cord.h>

#include <cstdint>
#include <map>
#include <string>

#include "models/graph/model.h"

namespace podring {

// The values of a model's variables, but for the constants that its graph holds.
struct Weights {
  absl::Cord state;  // Floats, laid out as Model describes. See common/os/spool.h.
  // By name. They only ever count training steps, so executors never see them.
  std::map<std::string, int64_t> counters;
};

// From each variable's bytes, by name. One that is absent or empty is zero, and a constant is
// passed over.
Weights JoinWeights(const Model& model, const std::map<std::string, absl::Cord>& values);

// Draws from the distributions that PyTorch's modules start with, but keeps embeddings small. The
// model is a GraphBuilder's.
Weights InitialWeights(const Model& model, uint64_t seed);

absl::Cord BytesOf(const Model& model, const Weights& weights, const Variable& variable);

void CountSteps(const Model& model, int64_t steps, Weights& weights);

}  // namespace podring

#include "models/weights.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "common/random.h"

namespace podring {

Weights InitialWeights(const Model& model, uint64_t seed) {
  using Role = Variable::Role;
  Weights weights{.state = std::vector<float>(model.state_size())};
  for (const Variable& variable : model.variables()) {
    const auto values =
        std::span(weights.state).subspan(variable.range.begin, variable.range.size());
    if (model.node(variable.node).has_batch_norm()) {
      weights.batches_tracked[variable.node] = 0;
      const bool ones = variable.role == Role::kWeight || variable.role == Role::kRunningVariance;
      std::ranges::fill(values, ones ? 1.0F : 0.0F);
      continue;
    }
    // Weights and biases alike are uniform within 1 / sqrt(fan-in).
    const Variable& weight = *model.Find(variable.node, Role::kWeight);
    const int64_t fan_in = weight.range.size() / weight.dims.front();
    const float bound = 1 / std::sqrt(static_cast<float>(fan_in));
    const RandomKey key = RandomKey(seed, RandomUse::kInitialWeights)
                              .Child(variable.node)
                              .Child(static_cast<uint64_t>(variable.role));
    for (size_t i = 0; i < values.size(); ++i) values[i] = (2 * key.Child(i).Unit() - 1) * bound;
  }
  return weights;
}

}  // namespace podring

#include "models/graph/weights.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "common/random.h"

namespace podring {

Weights InitialWeights(const Model& model, uint64_t seed) {
  using Role = Variable::Role;
  Weights weights{.state = std::vector<float>(model.state_size())};
  CountSteps(model, 0, weights);
  for (int node = 0; node < model.num_nodes(); ++node) {
    for (const Role role : {Role::kWeight, Role::kBias, Role::kRunningVariance}) {
      const Variable* variable = model.Find(node, role);
      if (variable == nullptr) continue;
      const auto values =
          std::span(weights.state).subspan(variable->range.begin, variable->range.size());
      if (model.node(node).has_batch_norm()) {
        std::ranges::fill(values, role == Role::kBias ? 0.0F : 1.0F);
        continue;
      }
      // Weights and biases alike are uniform within 1 / sqrt(fan-in).
      const Variable& weight = *model.Find(node, Role::kWeight);
      const int64_t fan_in = weight.range.size() / weight.dims.front();
      const float bound = 1 / std::sqrt(static_cast<float>(fan_in));
      const RandomKey key = RandomKey(seed, RandomUse::kInitialWeights)
                                .Child(node)
                                .Child(static_cast<uint64_t>(role));
      for (size_t i = 0; i < values.size(); ++i) values[i] = (2 * key.Child(i).Unit() - 1) * bound;
    }
  }
  return weights;
}

bool Assign(Weights& weights, const Variable& variable, std::string_view bytes) {
  void* place = nullptr;
  if (variable.kind == proto::Variable::COUNTER) {
    place = &(weights.counters[variable.name] = 0);
  } else if (variable.in_state) {
    place = weights.state.data() + variable.range.begin;
  } else {
    return false;
  }
  std::ranges::copy(bytes, static_cast<char*>(place));
  return true;
}

std::string_view BytesOf(const Model& model, const Weights& weights, const Variable& variable) {
  if (variable.kind == proto::Variable::COUNTER) {
    return {reinterpret_cast<const char*>(&weights.counters.at(variable.name)), sizeof(int64_t)};
  }
  if (!variable.in_state) return model.declaration(variable).data();
  return {reinterpret_cast<const char*>(weights.state.data() + variable.range.begin),
          variable.range.size() * sizeof(float)};
}

void CountSteps(const Model& model, int64_t steps, Weights& weights) {
  for (const proto::Variable& variable : model.graph().variables()) {
    if (variable.kind() != proto::Variable::COUNTER) continue;
    weights.counters[variable.name()] += steps * variable.per_step();
  }
}

}  // namespace podring

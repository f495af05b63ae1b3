#include "models/graph/weights.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "common/random.h"

namespace podring {

Weights InitialWeights(const Model& model, uint64_t seed) {
  Weights weights{.state = std::vector<float>(model.state_size())};
  CountSteps(model, 0, weights);
  for (const proto::Call& call : model.function().calls()) {
    const auto values_of = [&](std::string_view role) {
      const Variable* variable = model.Find(ArgumentOf(call, role).variable());
      const Range range = variable != nullptr ? variable->range : Range();
      return std::span(weights.state).subspan(range.begin, range.size());
    };
    const Variable* weight = model.Find(ArgumentOf(call, "weight").variable());
    if (weight == nullptr) continue;
    if (BaseName(call).ends_with("_norm")) {
      std::ranges::fill(values_of("weight"), 1.0F);
      std::ranges::fill(values_of("running_var"), 1.0F);
      continue;
    }
    // Weights and biases alike are uniform within 1 / sqrt(fan-in).
    const int64_t fan_in = weight->range.size() / weight->dims.front();
    const float bound = 1 / std::sqrt(static_cast<float>(fan_in));
    const RandomKey layer = RandomKey(seed, RandomUse::kInitialWeights).Child(call.results(0).id());
    int role = 0;
    for (const std::span<float> values : {values_of("weight"), values_of("bias")}) {
      const RandomKey key = layer.Child(role++);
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

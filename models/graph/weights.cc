#include "models/graph/weights.h"

#include <cmath>
#include <memory>
#include <vector>

#include "common/os/spool.h"
#include "common/random.h"

namespace podring {

namespace {

template <typename Draw>
absl::Cord Drawn(const Variable& variable, const Draw& draw) {
  auto values = std::make_shared<std::vector<float>>(variable.range.size());
  for (size_t i = 0; i < values->size(); ++i) (*values)[i] = draw(i);
  return absl::MakeCordFromExternal(
      {reinterpret_cast<const char*>(values->data()), values->size() * sizeof(float)}, [values] {});
}

}  // namespace

Weights JoinWeights(const Model& model, const std::map<std::string, absl::Cord>& values) {
  Weights weights;
  std::map<int64_t, absl::Cord> by_place;
  for (const Variable& variable : model.variables()) {
    const auto found = values.find(variable.name);
    const absl::Cord bytes = found == values.end() ? absl::Cord() : found->second;
    if (variable.kind == proto::Variable::COUNTER)
      CopyBytes(bytes, &weights.counters[variable.name]);
    if (variable.in_state && !bytes.empty()) by_place[variable.range.begin] = bytes;
  }
  by_place[model.state_size()];
  for (const auto& [place, bytes] : by_place) {
    weights.state.Append(std::string(place * sizeof(float) - weights.state.size(), '\0'));
    weights.state.Append(bytes);
  }
  return weights;
}

Weights InitialWeights(const Model& model, uint64_t seed) {
  constexpr float kEmbeddingBound = 0.05F;
  std::map<std::string, absl::Cord> values;
  for (const Variable& variable : model.variables()) {
    if (variable.in_state) values[variable.name] = model.declaration(variable).data();
  }
  for (const proto::Call& call : model.function().calls()) {
    const auto fill = [&](std::string_view role, const auto& draw) {
      const Variable* variable = model.Find(ArgumentOf(call, role).variable());
      if (variable != nullptr) values[variable->name] = Drawn(*variable, draw);
    };
    const Variable* weight = model.Find(ArgumentOf(call, "weight").variable());
    if (weight == nullptr) continue;
    if (BaseName(call).ends_with("_norm")) {
      for (const char* role : {"weight", "running_var"}) fill(role, [](size_t) { return 1.0F; });
      continue;
    }
    // Weights and biases alike are uniform within 1 / sqrt(fan-in).
    const int64_t fan_in = weight->range.size() / weight->dims.front();
    const float bound = BaseName(call).starts_with("embedding")
                            ? kEmbeddingBound
                            : 1 / std::sqrt(static_cast<float>(fan_in));
    const RandomKey layer = RandomKey(seed, RandomUse::kInitialWeights).Child(call.results(0).id());
    for (int index = 0; const char* role : {"weight", "bias"}) {
      const RandomKey key = layer.Child(index++);
      fill(role, [&](size_t i) { return (2 * key.Child(i).Unit() - 1) * bound; });
    }
  }
  return JoinWeights(model, values);
}

absl::Cord BytesOf(const Model& model, const Weights& weights, const Variable& variable) {
  if (variable.kind == proto::Variable::COUNTER) {
    const auto* bytes = reinterpret_cast<const char*>(&weights.counters.at(variable.name));
    return absl::Cord(std::string_view(bytes, sizeof(int64_t)));
  }
  if (!variable.in_state) return absl::Cord(model.declaration(variable).data());
  return weights.state.Subcord(variable.range.begin * sizeof(float),
                               variable.range.size() * sizeof(float));
}

void CountSteps(const Model& model, int64_t steps, Weights& weights) {
  for (const proto::Variable& variable : model.graph().variables()) {
    if (variable.kind() != proto::Variable::COUNTER) continue;
    weights.counters[variable.name()] += steps * variable.per_step();
  }
}

}  // namespace podring

#include "models/graph/operations.h"

#include <algorithm>
#include <set>

namespace podring {

int64_t TrainingOperations(const Model& model) {
  int64_t operations = 0;
  std::set<int> learned;  // The values in which a trained variable has a part.
  const auto is_learned = [&](int id) { return learned.contains(id); };
  for (int index = 0; index < model.num_calls(); ++index) {
    const proto::Call& call = model.call(index);
    const bool from_learned = std::ranges::any_of(ValuesRead(call), is_learned);
    if (from_learned || std::ranges::any_of(model.VariablesOf({&index, 1}), &Variable::trained)) {
      for (const proto::Value& result : call.results()) learned.insert(result.id());
    }
    const Variable* weight = model.Find(ArgumentOf(call, "weight").variable());
    if (weight == nullptr || !IsOneOf(call, {"conv2d", "linear"})) continue;
    const int64_t uses = CountOf(DimsAt(call.results(0), /*batch=*/1)) / weight->dims.at(0);
    const int passes = 1 + (weight->trained() ? 1 : 0) + (from_learned ? 1 : 0);
    operations += 2 * weight->range.size() * uses * passes;
  }
  return operations;
}

bool HasUncountedProducts(const Model& model) {
  return std::ranges::any_of(model.function().calls(), [](const proto::Call& call) {
    return IsOneOf(
        call, {"addmm", "baddbmm", "bmm", "conv1d", "conv3d", "conv_transpose2d", "einsum", "gru",
               "lstm", "matmul", "mm", "rnn_relu", "rnn_tanh", "scaled_dot_product_attention"});
  });
}

}  // namespace podring

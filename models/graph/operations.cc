#include "models/graph/operations.h"

namespace podring {

int64_t TrainingOperations(const Model& model) {
  int64_t operations = 0;
  for (int index = 0; index < model.num_nodes(); ++index) {
    const proto::Node& node = model.node(index);
    if (!node.has_conv() && !node.has_transposed_conv() && !node.has_linear()) continue;
    const int input = node.inputs(0);
    const Variable& weight = *model.Find(index, Variable::Role::kWeight);
    const int64_t uses = model.shape(node.has_transposed_conv() ? input : index + 1).plane();
    const int passes = 1 + (weight.trained() ? 1 : 0) + (model.needs_gradient(input) ? 1 : 0);
    operations += 2 * weight.range.size() * uses * passes;
  }
  return operations;
}

}  // namespace podring

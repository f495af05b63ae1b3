#include "executor/engine/torch/tensors.h"

#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <stdexcept>

#include "executor/engine/torch/operation.h"
#include "models/graph/calls.h"

namespace podring::libtorch {

at::ScalarType ScalarTypeOf(std::string_view dtype) {
  const int number = static_cast<int>(ParseDType(dtype));
  if (number < 0) throw std::runtime_error("it has a tensor of a rare dtype; use float32");
  return static_cast<at::ScalarType>(number);
}

at::Tensor TensorOf(const proto::Variable& variable) {
  const std::vector<int64_t> dims(variable.dims().begin(), variable.dims().end());
  const at::Tensor view = at::from_blob(const_cast<char*>(variable.data().data()), dims,
                                        ScalarTypeOf(variable.dtype()));
  return variable.kind() == proto::Variable::TRAINED ? view : view.clone();
}

std::vector<at::Tensor> GradientsOf(const std::vector<at::Tensor>& roots,
                                    const std::vector<at::Tensor>& leaves,
                                    const std::vector<at::Tensor>& seeds) try {
  std::vector<at::Tensor> wanted;
  std::ranges::copy_if(leaves, std::back_inserter(wanted), &at::Tensor::requires_grad);
  std::vector<at::Tensor> gradients(leaves.size());
  if (roots.empty() || wanted.empty()) return gradients;
  std::vector<at::Tensor> found =
      torch::autograd::grad(roots, wanted, seeds, /*retain_graph=*/false, /*create_graph=*/false,
                            /*allow_unused=*/true);
  auto next = found.begin();
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (leaves[i].requires_grad()) gradients[i] = std::move(*next++);
  }
  return gradients;
} catch (const std::exception& error) {
  throw std::runtime_error("its backward pass fails: " + OneLine(error));
}

}  // namespace podring::libtorch

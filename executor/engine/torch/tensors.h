// ATen tensors for podring's own memory and types.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <string_view>
#include <vector>

#include "proto/graph.pb.h"

namespace podring::libtorch {

inline at::Tensor View(const float* data, at::IntArrayRef dims) {
  // ATen has no read-only tensor type.
  return at::from_blob(const_cast<float*>(data), dims, at::kFloat);
}

at::ScalarType ScalarTypeOf(std::string_view dtype);

// A copy of the variable's data. A parameter is not copied, since no model may write to one.
at::Tensor TensorOf(const proto::Variable& variable);

// One for each leaf, and undefined for a leaf that requires none or has no part in any root.
std::vector<at::Tensor> GradientsOf(const std::vector<at::Tensor>& roots,
                                    const std::vector<at::Tensor>& leaves,
                                    const std::vector<at::Tensor>& seeds);

}  // namespace podring::libtorch

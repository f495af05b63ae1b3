#pragma once

#include "models/export/builder.h"
#include "proto/graph.pb.h"

namespace podring::onnx {

// Returns its outputs. `inputs` are by id. A Refusal names the call that has no ONNX form.
Tensors AddFunction(Builder& builder, const proto::Function& function,
                    const std::map<int, Tensor>& inputs);

}  // namespace podring::onnx

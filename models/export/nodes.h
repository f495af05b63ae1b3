#pragma once

#include "models/export/builder.h"
#include "models/graph/model.h"

namespace podring::onnx {

// Adds the model's nodes as they run in evaluation, and returns the last one's value.
Tensor AddNodes(Builder& builder, const Model& model, const Tensor& input);

}  // namespace podring::onnx

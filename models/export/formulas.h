// Layers that are several ONNX operators, and that may be either a node or a call.
#pragma once

#include "models/export/builder.h"

namespace podring::onnx {

Tensor GeluOf(Builder& b, const Tensor& x, bool by_tanh);

// With no scale or shift. `x` has its dims.
Tensor StandardizeGroups(Builder& b, const Tensor& x, Size groups, double epsilon);

}  // namespace podring::onnx

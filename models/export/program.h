#pragma once

#include "models/export/builder.h"
#include "proto/program.pb.h"

namespace podring::onnx {

// Returns the program's outputs. A Refusal names the call that has no ONNX form.
Tensors AddProgram(Builder& builder, const proto::Program& program, const Tensors& inputs);

}  // namespace podring::onnx

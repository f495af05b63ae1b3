// Finds the inputs that a TorchScript module takes, which its file does not say.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include <vector>

#include "proto/model.pb.h"

namespace podring::libtorch {

// Adds them to the trace, with their columns. Each parameter takes the column of its name, and a
// lone one may take all features. A fault is thrown as one line.
void FindInputs(torch::jit::Module& module, const proto::Catalog& catalog, proto::Trace& trace);

// The tensors that forward has returned, within tuples, lists and dictionaries, with any keys.
std::vector<std::pair<std::string, at::Tensor>> TensorsIn(const c10::IValue& output);

}  // namespace podring::libtorch

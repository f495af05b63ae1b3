// A model's weights as a safetensors file, with the names and layouts of a PyTorch state_dict.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "models/files/safetensors_format.h"
#include "models/graph/model.h"
#include "models/graph/weights.h"

namespace podring {

// Also takes files that PyTorch users write: without podring's metadata or num_batches_tracked, in
// another precision, and with a wrapper's prefix.
// A fault is a one-line INVALID_ARGUMENT, written to follow "FILE: ".
absl::StatusOr<Weights> ParseSafetensors(const absl::Cord& bytes, const Model& model);

// Its name, and any others that it has in a state_dict.
std::vector<std::string> NamesOf(const proto::Variable& variable);

// Removes the prefix that DistributedDataParallel or torch.compile puts on every name.
void StripWrapperPrefix(safetensors::Tensors& tensors, const Model& model);

// Equal weights give equal bytes.
absl::Cord SerializeSafetensors(const Model& model, const Weights& weights);

}  // namespace podring

// A model's weights as a safetensors file, with the names and layouts of a PyTorch state_dict.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "models/graph/model.h"
#include "models/graph/weights.h"

namespace podring {

// Also takes files that PyTorch users write: without podring's metadata or num_batches_tracked, and
// with the prefix that DistributedDataParallel or torch.compile puts on every name.
// A fault is a one-line INVALID_ARGUMENT, written to follow "FILE: ".
absl::StatusOr<Weights> ParseSafetensors(std::string_view bytes, const Model& model);

// Equal weights give equal bytes.
std::string SerializeSafetensors(const Model& model, const Weights& weights);

}  // namespace podring

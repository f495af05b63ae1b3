// A state dict as torch.save writes it, in the zip format or the legacy one. Its pickle is only
// read, and none of its code is run.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/cord.h>

#include "models/files/safetensors_format.h"

namespace podring {

// Tells such a file from a safetensors file.
bool IsTorchFile(const absl::Cord& bytes);

// The tensors, each row-major and in its stored dtype. The state dict may be an entry of a
// checkpoint. A fault of the file is a one-line INVALID_ARGUMENT, written to follow "FILE: ".
absl::StatusOr<safetensors::Tensors> ParseTorchWeights(absl::Cord bytes);

}  // namespace podring

// The first pass: which calls each stage computes.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <vector>

#include "executor/engine/passes/group.h"

namespace podring {

struct FusionOptions {
  std::optional<Target> target;  // None to leave every call to LibTorch.
  bool several_cores = false;    // If so, calls that mix samples are kept apart from the others.
  bool lanes_idle = false;       // Whether a full batch leaves half of the vector lanes empty.
};

// In the order in which they run. Ops take what they can, unless that would only move batches in
// and out of LibTorch for little work. INVALID_ARGUMENT if the function's marks allow a false cut.
absl::StatusOr<std::vector<Group>> Fuse(const Model& model, const FusionOptions& options);

}  // namespace podring

// The first pass: which calls each stage computes.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <vector>

#include "executor/engine/ops/op.h"

namespace podring {

// Calls that one stage computes.
struct Group {
  std::vector<int> calls;      // By index, in order.
  std::optional<Match> match;  // None if they are LibTorch's.
  std::vector<int> inputs;     // The ids of the values that come from other groups or are given,
  std::vector<int> outputs;    // and of those that later groups or the caller read.
  bool fused = false;  // Whether its match is the fused stage, which takes any run of calls.
};

struct FusionOptions {
  std::optional<Target> target;  // None to leave every call to LibTorch.
  bool several_cores = false;    // If so, calls that mix samples are kept apart from the others.
};

// In the order in which they run. Ops take what they can, unless that would only move batches in
// and out of LibTorch for little work. INVALID_ARGUMENT if the function's marks allow a false cut.
absl::StatusOr<std::vector<Group>> Fuse(const Model& model, const FusionOptions& options);

}  // namespace podring

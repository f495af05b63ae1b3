#pragma once

#include <absl/status/statusor.h>

#include "podring/podring.h"
#include "proto/job.pb.h"

namespace podring {

inline constexpr int kMaxExecutorCores = 256;

// Fills in the defaults and checks the options. INVALID_ARGUMENT names the flag.
absl::StatusOr<proto::ClusterSpec> MakeClusterSpec(const ContextOptions& options);

}  // namespace podring

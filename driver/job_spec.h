// Turns options into specs: defaults filled in, everything checked. INVALID_ARGUMENT names the
// flag.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "podring/podring.h"
#include "proto/job.pb.h"

namespace podring {

// Far beyond any useful job. They turn a slip of the finger into a message, not a stalled machine.
inline constexpr int kMaxExecutors = 256;
inline constexpr int kMaxExecutorCores = 256;
inline constexpr int kMaxReplicas = 1024;
inline constexpr int kMaxEpochs = 1'000'000;
inline constexpr int kMaxBatchSize = 1 << 20;

absl::StatusOr<proto::ClusterSpec> MakeClusterSpec(const ContextOptions& options);

absl::StatusOr<proto::JobSpec> MakeJobSpec(const ContextOptions& context, const FitOptions& fit);

// `flag` is the one that gave `uri`.
absl::StatusOr<proto::DataSpec> MakeDataSpec(std::string_view flag, const std::string& uri,
                                             const DataOptions& options);

}  // namespace podring

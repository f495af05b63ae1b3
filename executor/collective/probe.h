#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>

#include "executor/collective/process_group.h"
#include "executor/collective/schedule.h"
#include "proto/control.pb.h"

namespace podring {

// All executors of the group must call these together, each with one replica.

// The median seconds of an all-reduce of floats that all executors begin at once.
absl::StatusOr<double> TimeAllReduce(const ProcessGroup& group, int64_t bytes,
                                     std::optional<SumOrder> order = std::nullopt);

// Tries the folders and times the all-reduce.
absl::StatusOr<proto::Probed> Probe(const proto::Probe& command, const ProcessGroup& group);

}  // namespace podring

#pragma once

#include <absl/status/statusor.h>

#include <cstdint>

#include "executor/collective/ring.h"
#include "proto/control.pb.h"

namespace podring {

// All executors of the ring must call these together, each with one replica.

// The median seconds of an all-reduce of floats that all executors begin at once.
absl::StatusOr<double> TimeAllReduce(const Ring& ring, int64_t bytes);

// Tries the folders and times the ring.
absl::StatusOr<proto::Probed> Probe(const proto::Probe& command, const Ring& ring);

}  // namespace podring

#pragma once

#include <absl/status/statusor.h>

#include "executor/ring/ring.h"
#include "proto/control.pb.h"

namespace podring {

// Tries the folders and times the ring. All executors of the ring must call it together, each with
// one replica.
absl::StatusOr<proto::Probed> Probe(const proto::Probe& command, const Ring& ring);

}  // namespace podring

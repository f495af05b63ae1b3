#pragma once

#include <absl/status/statusor.h>

#include "executor/ring/link.h"
#include "proto/control.pb.h"

namespace podring {

// Tries the folders and times the ring. All executors of a ring must call it together.
// `link` may be null in a ring of one.
absl::StatusOr<proto::Probed> Probe(const proto::Probe& command, int rank, int executors,
                                    Link* link);

}  // namespace podring

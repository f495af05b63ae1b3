// The start and the end of `data prepare`, which one executor does for all. They touch only the
// folders of the chosen formats, staging roots and the success marker.
#pragma once

#include <absl/status/status.h>

#include "proto/data.pb.h"

namespace podring {

// ALREADY_EXISTS for an earlier output without `overwrite`, and INVALID_ARGUMENT for other files in
// its place. Otherwise clears away what failed runs left, and checks that the destination can be
// written.
absl::Status ClaimDestination(const proto::Destination& destination);

// Moves the staged parts into place. The markers go first and come back last, so a folder that is
// caught halfway is refused by every reader that heeds them.
absl::Status Publish(const proto::Preparation& plan);

}  // namespace podring

#pragma once

#include <absl/status/status.h>

#include "data/dataset.h"
#include "data/prepare/share.h"
#include "proto/data.pb.h"

namespace podring {

// Writes a share of the partitions under the staging root. Partitions are equal stretches of a
// split in its own order, so their bytes do not depend on who writes them.
absl::Status WriteParts(const Dataset& dataset, const proto::Preparation& plan, const Share& share);

}  // namespace podring

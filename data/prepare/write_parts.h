#pragma once

#include <absl/status/status.h>

#include <span>

#include "data/dataset.h"
#include "data/share.h"
#include "data/tables/typed_columns.h"
#include "proto/data.pb.h"

namespace podring {

// Writes a share of the partitions under the staging root. Partitions are equal stretches of a
// split in its own order, so their bytes do not depend on who writes them.
absl::Status WriteParts(const Dataset& dataset, const proto::Preparation& plan, const Share& share);

// Likewise, with these columns of each split of a table.
absl::Status WriteParts(std::span<const StoredSplit> splits, std::span<const TypedColumns> columns,
                        const proto::Preparation& plan, const Share& share);

}  // namespace podring

// The first pass of `data prepare`. Equal partitions need the count of samples, and a part's header
// needs their type and classes.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>

#include "data/dataset.h"
#include "data/share.h"
#include "proto/data.pb.h"

namespace podring {

// A dataset of one tensor and a class is read so. Any other has each named column as an input.
absl::StatusOr<Dataset> OpenForPreparing(proto::DataSpec spec, std::string& label_column);

// Decodes a share of each split's pieces, which also finds any fault before anything is written.
absl::StatusOr<proto::Surveyed> Survey(const Dataset& dataset, const Share& share);

// Joins all executors' shares, given by rank. `uri` names the dataset in an error.
absl::StatusOr<proto::Preparation> PlanPreparation(std::span<const proto::Surveyed> shares,
                                                   const std::string& uri,
                                                   const proto::Destination& destination);

int64_t SamplesIn(const proto::Census& split);

}  // namespace podring

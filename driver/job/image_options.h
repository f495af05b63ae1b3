// The options that resize and augment images, as a spec has them.
#pragma once

#include <absl/status/status.h>

#include "podring/podring.h"
#include "proto/graph.pb.h"
#include "proto/job.pb.h"

namespace podring {

absl::Status AddImageFlags(const DataOptions& options, proto::DataSpec& spec);

// `spec` has the plain settings already.
absl::Status CompleteAugmentation(const AugmentationOptions& options, proto::Augmentation& spec);

// Asks that what a centre crop adds around a small mask be the value that the loss ignores.
void PadMasksAsIgnored(const proto::Graph& graph, proto::DataSpec& spec);

}  // namespace podring

// Competitions and benchmarks publish their test split without labels, or with -1 for each.
#pragma once

#include <absl/status/status.h>

#include "data/discovery/find.h"
#include "proto/job.pb.h"

namespace podring {

// Whether `split` lacks the labels that the spec asks for. `train` may have no source.
bool LacksLabels(const FoundSplit& split, const FoundSplit& train, const proto::DataSpec& spec);

// Leaves out a test split that was found by its name and has no labels. Any validation split takes
// its place. INVALID_ARGUMENT if that leaves nothing for a job that only tests.
absl::Status ReplaceUnlabelledTest(const proto::DataSpec& spec, Found& found);

}  // namespace podring

// Reads a dataset of series as windows. The spec's schema has the fitted windowing.
#pragma once

#include <absl/status/statusor.h>

#include "data/sampling/load.h"
#include "data/series/series_dataset.h"

namespace podring {

// Without labels, the test split has only the last window of each series. `dataset` was opened with
// `spec`.
absl::StatusOr<LoadedData> LoadSeries(const SeriesDataset& dataset, const proto::DataSpec& spec,
                                      const LoadOptions& options);

// For each of those last windows, a row for each step of its horizon: any id, and the time. Dates
// are text with their zone, unless they are `typed`.
absl::StatusOr<RawBatch> NextHorizons(const proto::DataSpec& spec, bool typed);

}  // namespace podring

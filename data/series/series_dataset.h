// Opens a dataset of series, and fits its windowing to the training split.
#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "data/dataset.h"
#include "proto/table.pb.h"

namespace podring {

struct SeriesDataset {
  StoredSplit first;       // The training split, or with DataSpec.test_only the one to test on.
  StoredSplit validation;  // It may have no source, like the next.
  StoredSplit test;
  std::vector<storage::Entry> files;

  std::string Version() const { return Dataset{.files = files}.Version(); }
};

absl::StatusOr<SeriesDataset> OpenSeries(const proto::DataSpec& spec);

// Reads the first split whole. The census has the fitted windowing and the count of its windows.
absl::StatusOr<proto::TableCensus> SurveySeries(const proto::DataSpec& spec);

// The one input, under the name that `wanted` has for it, and the one label if it is `labelled`.
// Refuses a windowing that no fitting could have given.
absl::StatusOr<proto::Schema> SchemaOfWindows(const proto::Windowing& windowing,
                                              const proto::Schema& wanted, bool labelled);

}  // namespace podring

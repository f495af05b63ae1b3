// From a table's census to its encodings.
#pragma once

#include <absl/status/statusor.h>

#include <optional>

#include "models/zoo/tabular.h"
#include "proto/job.pb.h"
#include "proto/table.pb.h"

namespace podring {

// For a model that takes numbers as they are stored. It has no fields, and is empty if the table
// can be read without it.
proto::Schema FitAsStored(const proto::TableCensus& census, bool takes_categories);

struct TabularFit {
  proto::Schema schema;  // With the model's inputs.
  TabularSizes sizes;
  bool classifies = false;
};

// `classifies` is set if the user has said what the label is.
absl::StatusOr<TabularFit> FitTabular(const proto::TableCensus& census,
                                      std::optional<bool> classifies);

}  // namespace podring

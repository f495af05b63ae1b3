#pragma once

#include <absl/status/statusor.h>

#include "driver/job/model_source.h"
#include "podring/podring.h"
#include "proto/table.pb.h"

namespace podring {

// The zoo's model for this table, with its first weights. Fills in what `options` leave to it.
absl::StatusOr<ModelSource> TabularSource(const proto::TableCensus& census, FitOptions& options);

}  // namespace podring

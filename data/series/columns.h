// Decides which columns of a table of series are its time, its id, its features and its labels.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "data/formats/columns.h"
#include "proto/job.pb.h"

namespace podring {

// The spec's windowing, with its features and labels but nothing that takes a pass over the rows.
absl::StatusOr<proto::Windowing> ChooseSeriesColumns(const ColumnFinder& finder,
                                                     const proto::DataSpec& spec);

// Gives the time and the id the names that the table has for them, in place of positions.
void NameAsStored(const ColumnFinder& finder, proto::Windowing& windowing);

// What the spec's rules say of a column.
proto::ColumnRule GivenRule(const ColumnFinder& finder, const proto::DataSpec& spec, int column);

// Refuses a --label-column that names other labels than a model has.
absl::Status CheckSeriesLabels(const ColumnFinder& finder, const proto::DataSpec& spec,
                               const proto::Windowing& windowing);

// Those that the windowing leaves out though the user has not said so.
std::vector<int> UnusedColumns(const ColumnFinder& finder, const proto::DataSpec& spec,
                               const proto::Windowing& windowing);

}  // namespace podring

// `data prepare` for a table that is more than numbers, whose columns are written as they are.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/share.h"
#include "data/tables/typed_columns.h"
#include "proto/data.pb.h"

namespace podring {

class TablePreparer {
 public:
  // Null if the dataset is no such table, or cannot be opened.
  static absl::StatusOr<std::unique_ptr<TablePreparer>> Open(const proto::DataSpec& spec);

  // As data/prepare/survey.h and write_parts.h have them.
  absl::StatusOr<proto::Surveyed> Survey(const Share& share);
  absl::Status WriteParts(const proto::Preparation& plan, const Share& share);

 private:
  TablePreparer() = default;

  std::vector<StoredSplit> splits_;
  std::vector<TypedColumns> columns_;  // By split.
  std::string label_column_;
};

}  // namespace podring

// Columns of a table on their way to the driver, which writes them beside its predictions.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/cord.h>

#include <cstdint>
#include <utility>

#include "data/formats/source.h"
#include "proto/table.pb.h"

namespace podring {

proto::StoredRows RowsToProto(const RawBatch& batch);
RawBatch RowsFromProto(const proto::StoredRows& rows);

// As Report.columns has them. Text that stands for numbers is parsed if the command is `typed`.
//
// A command that names no column gets each sample's `file`, and if it is `typed` also the photo's
// `height` and `width`. It gets nothing if the samples are no image files.
absl::StatusOr<absl::Cord> ReadColumns(const proto::ReadColumns& command);

// Deals out what ReadColumns gave.
class StoredRowsReader {
 public:
  explicit StoredRowsReader(absl::Cord bytes) : rest_(std::move(bytes)) {}

  bool done() const { return taken_ == batch_.size && rest_.empty(); }
  // DATA_LOSS if there are fewer.
  absl::StatusOr<RawBatch> Take(int64_t rows);

 private:
  absl::Cord rest_;
  RawBatch batch_;
  int64_t taken_ = 0;
};

}  // namespace podring

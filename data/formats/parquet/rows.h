#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "data/formats/parquet/arrow/module.h"
#include "data/formats/source.h"

namespace podring {

// Turns batches of a ParquetLayout's columns into samples like the first of the dataset.
struct ParquetRows {
  enum class Features : uint8_t { kColumns, kArray, kRawBytes, kImage };

  // Reads the first rows of a row group that has some.
  static absl::StatusOr<ParquetRows> Probe(const std::string& uri, const ParquetFile& file,
                                           int group, const std::vector<int>& columns,
                                           const ReadOptions& options);

  // An error does not name the file.
  absl::StatusOr<Samples> Decode(const ParquetBatch& batch) const;

  // How many rows to read at a time.
  int64_t batch_rows() const;

  std::vector<std::string> names;  // Of the features' columns.
  std::string label_name;
  LabelKind label_kind = LabelKind::kClasses;
  Features features = Features::kColumns;
  std::vector<int> dims;
  int image_bits = 0;  // 0 unless the features are images.
  int64_t label_width = 1;
};

}  // namespace podring

#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "data/formats/parquet/arrow/module.h"
#include "data/formats/source.h"

namespace podring {

// Which columns of a Parquet file make a sample.
struct ParquetLayout {
  // The features: any number of numbers, or one column of another kind. Then the label, if labels
  // are read.
  std::vector<int> columns;
  std::vector<std::string> assumptions;
};

// An error does not name the file.
absl::StatusOr<ParquetLayout> ChooseParquetLayout(const ParquetFile& file,
                                                  const ReadOptions& options);

}  // namespace podring

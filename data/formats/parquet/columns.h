// From the columns of a Parquet file to those of a source, and from their cells to a batch.
#pragma once

#include <vector>

#include "data/formats/arrow/module.h"
#include "data/formats/source.h"

namespace podring {

// One for each of the file's. Reads the first rows of `group`, which has some, to size its arrays.
absl::StatusOr<std::vector<Column>> DescribeParquetColumns(const ParquetFile& file, int group);

// `cells` has the columns of the selection's fields in turn. `uri` is their file's.
absl::StatusOr<Batch> DecodeParquetBatch(const ParquetBatch& cells, std::span<const Column> columns,
                                         const Selection& selection, std::string_view uri);

}  // namespace podring

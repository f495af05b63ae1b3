// From Arrow's types and arrays to the module's.
#pragma once

#include <absl/status/statusor.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>

#include "data/formats/arrow/module.h"

namespace podring {

ParquetColumn::Kind KindOf(const arrow::DataType& type);

// `array` has at least one row, and outlives the result. An error names the row, counting on from
// `first_row`, but not the column or the file.
absl::StatusOr<ParquetCells> ToCells(const std::shared_ptr<arrow::Array>& array, int64_t first_row);

}  // namespace podring

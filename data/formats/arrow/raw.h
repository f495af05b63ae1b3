// Between Arrow's arrays and a table's raw columns.
#pragma once

#include <absl/status/statusor.h>
#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>

#include "data/formats/table.h"

namespace podring {

// Its arguments and errors are those of ToCells. A null list is an empty one, and NaN is missing.
absl::StatusOr<RawColumn> ToRaw(const std::shared_ptr<arrow::Array>& array, int64_t first_row);

arrow::Result<std::shared_ptr<arrow::Array>> FromRaw(const RawColumn& column);

}  // namespace podring

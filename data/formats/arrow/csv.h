#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "data/formats/arrow/module.h"

namespace podring {

// An empty line is a record of empty cells.
absl::StatusOr<CsvRecords> SplitCsvRecords(std::string_view text, char separator, int width);

}  // namespace podring

// What the first records of a table with text say about all of it.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "data/formats/csv/fields.h"
#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring::csv {

struct TableLayout {
  char separator = ',';
  int stored_width = 0;    // Of most records, which may end in empty cells.
  int64_t first_line = 0;  // Of the rows.
  bool named = false;
  bool padded = false;  // Whether a space follows each separator.
  bool plain = true;    // Whether all cells are numbers, or lists of them of one length.
  std::vector<Column> columns;
  std::vector<std::string> assumptions;
};

// Nothing if the part is no table.
absl::StatusOr<std::optional<TableLayout>> ReadTableLayout(const storage::Entry& part,
                                                           const ReadOptions& options);

// Whether a record is no row, wherever it stands.
bool IsFiller(const Fields& cells, size_t width);

}  // namespace podring::csv

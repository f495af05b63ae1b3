// Delimited text that is more than numbers. A cell may have line breaks, so a file is one piece.
#pragma once

#include <memory>
#include <vector>

#include "data/formats/csv/table_layout.h"
#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring::csv {

// `layout` is that of the first part that has rows.
std::unique_ptr<Source> OpenTextTable(std::vector<storage::Entry> parts, const TableLayout& layout);

}  // namespace podring::csv

#include "data/formats/arrow/csv.h"

#include <arrow/csv/options.h>
#include <arrow/csv/parser.h>
#include <arrow/memory_pool.h>

#include <algorithm>
#include <memory>

namespace podring {

absl::StatusOr<CsvRecords> SplitCsvRecords(std::string_view text, char separator, int width) {
  constexpr int kMostCells = 1 << 18;
  CsvRecords records;
  arrow::csv::ParseOptions options;
  options.delimiter = separator;
  options.newlines_in_values = true;
  options.ignore_empty_lines = false;
  options.invalid_row_handler = [&](const arrow::csv::InvalidRow& row) {
    records.others.emplace_back(row.number, row.text);
    return arrow::csv::InvalidRowResult::Skip;
  };
  const auto parser = std::make_shared<arrow::csv::BlockParser>(
      arrow::system_memory_pool(), options, width, /*first_row=*/0,
      std::clamp(kMostCells / width, 1, arrow::csv::kMaxParserNumRows));
  uint32_t bytes = 0;
  arrow::Status status = parser->Parse(text, &bytes);
  records.bytes = bytes;
  records.count = parser->total_num_rows();
  records.cells.resize(static_cast<size_t>(parser->num_rows()) * width);
  for (int column = 0; column < width && status.ok(); ++column) {
    size_t next = column;
    status = parser->VisitColumn(column, [&](const uint8_t* data, uint32_t size, bool /*quoted*/) {
      records.cells[next] = {reinterpret_cast<const char*>(data), size};
      next += width;
      return arrow::Status::OK();
    });
  }
  if (!status.ok()) return absl::InvalidArgumentError(status.message());
  records.owner = parser;
  return records;
}

}  // namespace podring

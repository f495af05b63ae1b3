#include "data/formats/parquet/columns.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/text/quoted.h"
#include "data/formats/csv/text_values.h"
#include "data/formats/images/blobs.h"
#include "data/formats/images/codec.h"
#include "storage/uri.h"

namespace podring {
namespace {

absl::Status BadCell(std::string_view uri, const Column& column, int64_t row,
                     std::string_view complaint) {
  return storage::BadFile(
      uri, absl::StrCat("column ", Quoted(column.name), ", row ", row, " ", complaint));
}

// A fault in the cells is the column's, since no job may need it.
absl::Status ProbeColumn(const ParquetFile& file, int group, int index, Column& column) {
  absl::Status status =
      file.Scan(group, {&index, 1}, /*batch_rows=*/1, [&](const ParquetBatch& batch) {
        const ParquetCells& cells = batch.columns.front();
        if (!cells.blobs.empty()) {
          return DescribeBlob(cells.blobs.front(), column) && batch.first_row + 1 < kProbedImages;
        }
        column.dims.assign(cells.dims.begin(), cells.dims.end());
        column.bytes = cells.type.is_byte();
        column.integers = cells.type.is_wide_integer();
        return false;
      });
  if (!absl::IsInvalidArgument(status)) return status;
  if (column.dims.empty()) column.fault = absl::StrCat("cannot be read: ", status.message());
  return absl::OkStatus();
}

// Dates are often stored as text.
bool HoldsDates(const ParquetFile& file, int group, int index) {
  constexpr int64_t kRows = 64;
  bool dates = false;
  file.ScanRaw(group, {&index, 1}, kRows,
               [&](const RawBatch& batch) {
                 std::vector<std::string_view> cells(batch.size);
                 for (int64_t row = 0; row < batch.size; ++row)
                   cells[row] = batch.columns[0].text(row);
                 dates = csv::GuessColumn(cells).kind == Column::Kind::kDate;
                 return absl::CancelledError();
               })
      .IgnoreError();
  return dates;
}

Column::Kind KindInTable(const ParquetFile& file, int group, int index) {
  using enum ParquetColumn::Kind;
  const ParquetColumn::Kind kind = file.columns()[index].kind;
  if (kind == kDate || (kind == kText && HoldsDates(file, group, index)))
    return Column::Kind::kDate;
  if (kind == kText || kind == kTextList) return Column::Kind::kText;
  return kind == kNumber || kind == kArray || kind == kDecimal ? Column::Kind::kNumber
                                                               : Column::Kind::kOther;
}

}  // namespace

absl::StatusOr<std::vector<Column>> DescribeParquetColumns(const ParquetFile& file, int group) {
  using Kind = ParquetColumn::Kind;
  const auto pandas = nlohmann::json::parse(file.Metadata("pandas"), nullptr, false);
  const auto index = pandas.find("index_columns");
  std::vector<Column> columns;
  for (const auto& [name, type, kind, may_be_ragged, has_nulls] : file.columns()) {
    Column& column =
        columns.emplace_back(Column{.name = name, .list = may_be_ragged, .has_gaps = has_nulls});
    column.kind = KindInTable(file, group, static_cast<int>(columns.size()) - 1);
    if (may_be_ragged)
      column.integers = absl::StrContains(type, "int") && !absl::StrContains(type, "int8");
    if (name.starts_with("__index_level_") ||
        (index != pandas.end() && std::find(index->begin(), index->end(), name) != index->end())) {
      column.role = Column::Role::kIndex;
    }
    if (kind >= Kind::kText) {
      column.fault =
          absl::StrCat("holds ", kind == Kind::kText ? "text" : Quoted(type), ", not numbers");
    } else if (kind == Kind::kNumber) {
      column.integers = absl::StrContains(type, "int") && !type.ends_with("int8");
    } else if (absl::Status probed = ProbeColumn(file, group, std::ssize(columns) - 1, column);
               !probed.ok()) {
      return probed;
    }
  }
  return columns;
}

absl::StatusOr<Batch> DecodeParquetBatch(const ParquetBatch& cells, std::span<const Column> columns,
                                         const Selection& selection, std::string_view uri) {
  Batch run = {.size = cells.rows};
  std::span<const ParquetCells> next = cells.columns;
  for (const Selected& field : selection) {
    const std::span<const ParquetCells> own = next.first(field.columns.size());
    next = next.subspan(own.size());
    if (field.encoded) {
      std::vector<EncodedImage>& images = run.fields.emplace_back().images;
      for (int64_t row = cells.first_row; const std::string_view blob : own.front().blobs) {
        const absl::Status place = BadCell(uri, columns[field.columns.front()], row++, "");
        images.push_back({.bytes = std::string(blob), .origin = std::string(place.message())});
      }
      continue;
    }
    std::vector<Values> decoded(own.size());  // Of the columns of blobs.
    std::vector<Cells> numbers;
    for (size_t i = 0; i < own.size(); ++i) {
      const Column& column = columns[field.columns[i]];
      for (int64_t row = 0; row < std::ssize(own[i].blobs); ++row) {
        const auto complaint =
            AppendBlob(own[i].blobs[row], column, proto::Field::REALS, decoded[i]);
        if (complaint) return BadCell(uri, column, cells.first_row + row, *complaint);
      }
      if (!own[i].blobs.empty()) {
        numbers.push_back(CellsOf(decoded[i]));
        continue;
      }
      if (CountOf(std::vector<int64_t>(own[i].dims.begin(), own[i].dims.end())) != column.size() ||
          (own[i].dims.size() == column.dims.size() &&
           !std::ranges::equal(own[i].dims, column.dims))) {
        return BadCell(uri, column, cells.first_row,
                       absl::StrCat("has ", absl::StrJoin(own[i].dims, "x"),
                                    " values where the first row has ", DimsText(column.dims),
                                    "; give every row the same number"));
      }
      numbers.push_back({.type = own[i].type, .raw = own[i].numbers});
    }
    if (const auto misfit = AppendCells(numbers, run.size, field.type, run.fields.emplace_back())) {
      return BadCell(uri, columns[field.columns[misfit->column]], cells.first_row + misfit->row,
                     misfit->complaint);
    }
  }
  return run;
}

}  // namespace podring

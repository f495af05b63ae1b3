#include "data/formats/array/source.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>

namespace podring {
namespace {

using RawRows = std::map<int, std::vector<uint8_t>>;  // By column.

// The part of a matrix's rows that belongs to the column.
std::vector<uint8_t> CutRows(const ArrayColumn& column, std::vector<uint8_t> rows) {
  if (!column.label_at) return rows;
  const int64_t width = column.array.type().bytes;
  const int64_t row_bytes = column.array.row_bytes();
  std::vector<uint8_t> kept;
  for (auto row = rows.begin(); row != rows.end(); row += row_bytes) {
    const auto label = row + *column.label_at * width;
    if (column.role == Column::Role::kLabel) {
      kept.insert(kept.end(), label, label + width);
    } else {
      kept.insert(kept.end(), row, label);
      kept.insert(kept.end(), label + width, row + row_bytes);
    }
  }
  return kept;
}

// `read` gives a column's rows in `range`.
absl::StatusOr<Batch> DecodeArrays(
    std::span<const ArrayColumn> arrays, const Selection& selection, Range range,
    absl::FunctionRef<absl::StatusOr<std::vector<uint8_t>>(int)> read) {
  RawRows raw;
  Batch run = {.size = range.size()};
  for (const Selected& field : selection) {
    std::vector<Cells> cells;
    for (const int column : field.columns) {
      if (!raw.contains(column)) {
        ABSL_ASSIGN_OR_RETURN(std::vector<uint8_t> rows, read(column));
        raw[column] = CutRows(arrays[column], std::move(rows));
      }
      cells.push_back({.type = arrays[column].array.type(), .raw = raw[column]});
    }
    if (const auto misfit = AppendCells(cells, run.size, field.type, run.fields.emplace_back())) {
      return storage::BadFile(
          arrays[field.columns[misfit->column]].array.uri(),
          absl::StrCat("sample ", range.begin + misfit->row, " ", misfit->complaint));
    }
  }
  return run;
}

class SeekableArrays final : public RandomAccessSource {
 public:
  SeekableArrays(Description description, std::vector<ArrayColumn> arrays)
      : RandomAccessSource(std::move(description)), arrays_(std::move(arrays)) {}

  absl::StatusOr<Batch> Read(Range range, const Selection& selection) const override {
    return DecodeArrays(arrays_, selection, range,
                        [&](int column) { return arrays_[column].array.ReadRows(range); });
  }

 private:
  std::vector<ArrayColumn> arrays_;
};

class ArrayStream final : public Source {
 public:
  ArrayStream(Description description, std::vector<ArrayColumn> arrays)
      : Source(std::move(description)), arrays_(std::move(arrays)) {}

  int64_t pieces() const override { return 1; }

  absl::Status Scan(int64_t /*piece*/, const Selection& selection, Sink sink) const override {
    std::map<int, ArrayFile::Cursor> cursors;
    for (const Selected& field : selection) {
      for (const int column : field.columns) cursors.try_emplace(column, arrays_[column].array);
    }
    const int64_t rows = arrays_.front().array.rows();
    const int64_t step = CeilDiv(kRunBytes, DecodedBytes(description(), selection));
    for (int64_t first = 0; first < rows; first += step) {
      const Range range = {.begin = first, .end = std::min(first + step, rows)};
      const auto read = [&](int column) { return cursors.at(column).Next(range.size()); };
      ABSL_ASSIGN_OR_RETURN(Batch run, DecodeArrays(arrays_, selection, range, read));
      ABSL_RETURN_IF_ERROR(sink(std::move(run)));
    }
    for (auto& [column, cursor] : cursors) ABSL_RETURN_IF_ERROR(cursor.Finish());
    return absl::OkStatus();
  }

 private:
  std::vector<ArrayColumn> arrays_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> OpenArraySource(std::vector<ArrayColumn> arrays,
                                                        Description description,
                                                        Column::Channels channels) {
  const ArrayFile& first = arrays.front().array;
  description.uri = first.uri();
  description.samples = first.rows();
  description.columns_apart = !arrays.front().label_at;
  bool seekable = true;
  for (const auto& [array, name, role, label_at] : arrays) {
    const bool is_label = role == Column::Role::kLabel;
    Column& column = description.columns.emplace_back(
        Column{.name = name,
               .dims = {array.dims().begin() + 1, array.dims().end()},
               .role = role,
               .channels = channels,
               .bytes = array.type().is_byte(),
               .integers = array.type().is_wide_integer()});
    if (label_at) column.dims = {is_label ? 1 : array.row_values() - 1};
    if (array.rows() != first.rows()) {
      column.fault = absl::StrCat("has ", array.rows(), is_label ? " labels" : " rows", " for the ",
                                  first.rows(), " samples of ", storage::Name(first.uri()));
      if (is_label)
        return storage::BadFile(array.uri(), column.fault + "; take both from the same dataset");
      continue;
    }
    column.uri = array.uri();
    if (is_label) description.labels_uri = array.uri();
    seekable = seekable && array.seekable();
  }
  if (seekable) return std::make_unique<SeekableArrays>(std::move(description), std::move(arrays));
  return std::make_unique<ArrayStream>(std::move(description), std::move(arrays));
}

}  // namespace podring

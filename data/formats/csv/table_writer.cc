#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/time/time.h>

#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <utility>

#include "data/formats/csv/csv.h"

namespace podring {
namespace {

template <typename Number>
std::string Shortest(Number number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), number).ptr};
}

std::string TextOfList(const RawColumn& column, Range items) {
  std::string list = "[";
  for (int64_t i = items.begin; i < items.end; ++i) {
    const std::string item = column.missing[i] != 0 ? "null" : TextOfValue(column, i);
    const char* quote = column.type != RawColumn::Type::kText ? ""
                        : absl::StrContains(item, '\'')       ? "\""
                                                              : "'";
    absl::StrAppend(&list, i == items.begin ? "" : ", ", quote, item, quote);
  }
  return list + "]";
}

class CsvTableWriter final : public TableWriter {
 public:
  CsvTableWriter(const RawBatch& table, storage::Writer& file, bool defuses)
      : file_(file), defuses_(defuses) {
    if (table.columns.back().name.empty()) return;
    for (const RawColumn& column : table.columns) AddCell(column.name);
    text_.back() = '\n';
  }

  absl::Status Append(const RawBatch& batch) override {
    for (int64_t row = 0; row < batch.size; ++row) {
      for (const RawColumn& column : batch.columns) {
        AddCell(column.has_lists() ? TextOfList(column, column.ValuesOf(row))
                                   : TextOfValue(column, row));
      }
      text_.back() = '\n';
    }
    return Finish();
  }

  absl::Status Finish() override { return file_.Append(std::exchange(text_, {})); }

 private:
  void AddCell(std::string cell) {
    if (double number = 0;
        defuses_ && cell.find_first_of("=+-@\t\r") == 0 && !absl::SimpleAtod(cell, &number))
      cell.insert(0, "'");
    if (cell.find_first_of(",\"\r\n") != cell.npos)
      cell = absl::StrCat("\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"");
    text_.append(cell).push_back(',');
  }

  storage::Writer& file_;
  bool defuses_;
  std::string text_;
};

}  // namespace

std::string TextOfValue(const RawColumn& column, int64_t index) {
  using enum RawColumn::Type;
  if (column.missing[index] != 0) return "";
  if (column.type == kText) return std::string(column.text(index));
  if (column.type == kInteger) return Shortest(column.integers[index]);
  const double value = column.reals[index];
  if (column.type != kDays)
    return column.type == kFloat ? Shortest(static_cast<float>(value)) : Shortest(value);
  return absl::FormatTime(value == std::floor(value) ? "%Y-%m-%d" : "%Y-%m-%d %H:%M:%E*S",
                          absl::FromUnixMillis(std::llround(value * kSecondsInADay * 1e3)),
                          absl::UTCTimeZone());
}

absl::StatusOr<std::unique_ptr<TableWriter>> NewCsvTableWriter(const RawBatch& columns,
                                                               storage::Writer& file) {
  return std::make_unique<CsvTableWriter>(columns, file, /*defuses=*/false);
}

absl::StatusOr<std::unique_ptr<TableWriter>> NewSheetWriter(const RawBatch& columns,
                                                            storage::Writer& file) {
  return std::make_unique<CsvTableWriter>(columns, file, /*defuses=*/true);
}

}  // namespace podring

#include "data/formats/csv/table_layout.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "common/text/quoted.h"
#include "data/formats/csv/layout.h"
#include "data/formats/csv/lines.h"
#include "data/formats/csv/records.h"
#include "data/formats/csv/text_values.h"
#include "data/formats/label_names.h"

namespace podring::csv {
namespace {

constexpr int64_t kTableHeadBytes = 256 << 10;
constexpr size_t kFewestHeadRecords = 8;
constexpr size_t kMostHeadRecords = 1000;

struct Record {
  std::vector<std::string> cells;
  int64_t line = 0;

  int64_t filled() const { return std::ssize(cells) - std::ranges::count(cells, ""); }
  // Without the empty cells at its end.
  int width() const {
    return static_cast<int>(cells.rend() - std::find_if(cells.rbegin(), cells.rend(),
                                                        [](auto& cell) { return !cell.empty(); }));
  }
  std::string_view operator[](size_t i) const {
    return i < cells.size() ? std::string_view(cells[i]) : "";
  }
};

struct Head {
  char separator = ',';
  std::vector<Record> records;
  int width = 1;         // The commonest,
  int64_t agreeing = 0;  // and how many have it.
};

// A fault in the file ends it, and is for the reading proper to report.
absl::StatusOr<Head> ReadHeadWith(const storage::Entry& part, char separator, size_t most_records) {
  ABSL_ASSIGN_OR_RETURN(Records records,
                        Records::Open(part, separator, /*width=*/1, kTableHeadBytes / 4));
  Head head = {.separator = separator};
  std::map<int, int64_t> widths;
  for (int64_t bytes = 0; head.records.size() < most_records && records.line() < kTableHeadBytes &&
                          (bytes < kTableHeadBytes || head.records.size() < kFewestHeadRecords);) {
    const absl::StatusOr<bool> more = records.Next();
    if (!more.ok() && !absl::IsInvalidArgument(more.status())) return more.status();
    if (!more.value_or(false)) break;
    const Fields& cells = records.cells();
    if (IsFiller(cells, /*width=*/0)) continue;
    head.records.push_back({.cells = {cells.begin(), cells.end()}, .line = records.line()});
    for (const std::string_view cell : cells) bytes += std::ssize(cell) + 1;
    if (const int width = static_cast<int>(cells.size());
        width > 1 && ++widths[width] >= head.agreeing) {
      head.width = width;
      head.agreeing = widths[width];
    }
  }
  return head;
}

absl::StatusOr<Head> ReadTableHead(const storage::Entry& part) {
  constexpr size_t kJudgedRecords = 64;
  Head best;
  // In order of preference, since a comma may be a decimal mark and a bar may part a list.
  for (const char separator : {'\t', ';', ',', '|'}) {
    ABSL_ASSIGN_OR_RETURN(Head head, ReadHeadWith(part, separator, kJudgedRecords));
    if (head.agreeing > best.agreeing) best = std::move(head);
  }
  return 2 * best.agreeing < std::ssize(best.records) || best.width == 1
             ? Head()
             : ReadHeadWith(part, best.separator, kMostHeadRecords);
}

std::vector<Column> GuessColumns(std::span<const Record> rows, int width) {
  std::vector<Column> columns;
  std::vector<std::string_view> cells(rows.size());
  for (int i = 0; i < width; ++i) {
    for (size_t row = 0; row < rows.size(); ++row) cells[row] = rows[row][i];
    columns.push_back(GuessColumn(cells));
  }
  return columns;
}

// Tells titles, the header and rows of units from the rows below them.
class Opener {
 public:
  Opener(const Head& head, const ReadOptions& options)
      : records_(head.records), width_(head.width), options_(options) {
    typical_ = GuessColumns(records_.subspan(records_.size() / 2), width_);
    for (; first_ < records_.size() && !IsRow(first_); ++first_) {
      const Record& record = records_[first_];
      // pandas leaves the name of a lone column's index empty.
      const bool sparse = 2 * record.filled() <= width_ && (width_ != 2 || !record[0].empty());
      if (options.headerless || sparse || (header_ != nullptr && IsKnownHeader(*header_))) continue;
      if (header_ == nullptr || IsKnownHeader(record) || record.filled() > header_->filled())
        header_ = &record;
    }
  }

  const Record* header() const { return header_; }
  std::span<const Record> above() const { return records_.first(first_); }
  std::span<const Record> rows() const { return records_.subspan(first_); }

 private:
  bool IsKnownHeader(const Record& record) const {
    const Fields names(record.cells.begin(), record.cells.end());
    const auto is_there = [&](const std::string& known) {
      return !ParseNumber(known, Dialect::Decimals::kPoint) &&
             std::ranges::any_of(
                 names, [&](std::string_view name) { return absl::EqualsIgnoreCase(name, known); });
    };
    return !FindLabelNames(names).empty() || std::ranges::any_of(options_.known_names, is_there);
  }

  // Whether a cell comes again further down, which a name does not, unless it is a number.
  bool Recurs(size_t index) const {
    const Record& record = records_[index];
    const bool known = header_ == nullptr && IsKnownHeader(record);
    for (int i = 0; i < width_; ++i) {
      if (record[i].empty() || (known && ParseNumber(record[i], Dialect::Decimals::kPoint)))
        continue;
      const auto repeats = [&](const Record& later) {
        return later[i] == record[i] && later.cells != record.cells;
      };
      if (std::ranges::any_of(records_.subspan(index + 1), repeats)) return true;
    }
    return false;
  }

  bool IsRow(size_t index) const {
    const Record& record = records_[index];
    const bool full = 2 * record.filled() > width_;
    if (std::ssize(record.cells) < width_ && !full) return false;
    int64_t values = 0;
    int64_t words = 0;
    for (int i = 0; i < width_; ++i) {
      if (typical_[i].kind == Column::Kind::kText || IsMissingNumber(record[i])) continue;
      const std::string_view cell = record[i];
      ++(GuessColumn({&cell, 1}).kind != Column::Kind::kText ||
                 ParseNumber(cell, Dialect::Decimals::kPoint)
             ? values
             : words);
    }
    if (options_.headerless) return full || values > words;
    const bool recurs = Recurs(index);
    if (header_ != nullptr) return values > 0 || recurs || words == 0;
    if (full && !recurs && IsKnownHeader(record)) return false;
    return words == 0 ? values > 0 || (full && recurs) : values > words;
  }

  std::span<const Record> records_;
  int width_;
  const ReadOptions& options_;
  std::vector<Column> typical_;
  size_t first_ = 0;
  const Record* header_ = nullptr;
};

bool HasOnlyNumbers(std::span<const Record> rows, std::span<const Column> columns) {
  for (size_t i = 0; i < columns.size(); ++i) {
    const Column& column = columns[i];
    if (column.kind != Column::Kind::kNumber || (column.list && column.dims.empty())) return false;
    const auto decimals = column.style.decimal_mark == NumberStyle::Mark::kPoint
                              ? Dialect::Decimals::kPoint
                              : Dialect::Decimals::kEither;
    const auto is_styled = [&](const Record& row) {
      const std::optional<double> value = ParseStyledNumber(row[i], column.style);
      return value && !IsMissing(row[i]) && ParseNumber(row[i], decimals) != value;
    };
    if (std::ranges::any_of(rows, is_styled)) return false;
  }
  return true;
}

// A column that leaves its decimal mark unclear has that of the others.
void ShareDecimalMark(std::span<Column> columns) {
  using enum NumberStyle::Mark;
  std::set<NumberStyle::Mark> marks;
  for (const Column& column : columns) {
    if (column.kind == Column::Kind::kNumber && !column.list)
      marks.insert(column.style.decimal_mark);
  }
  if (marks.contains(kPoint) == marks.contains(kComma)) return;
  for (Column& column : columns) {
    if (column.style.decimal_mark == kUnclear) column.style.decimal_mark = *marks.begin();
  }
}

// Where no column tells, it is the point, except in the files of spreadsheets that part cells with
// semicolons, and where a few rows of "1,250" may be chance.
void AssumeDecimalPoint(std::span<const Record> rows, char separator, std::span<Column> columns) {
  for (size_t i = 0; i < columns.size() && separator != ';'; ++i) {
    const auto has_comma = [&](const Record& row) { return absl::StrContains(row[i], ','); };
    NumberStyle::Mark& mark = columns[i].style.decimal_mark;
    if (mark == NumberStyle::Mark::kUnclear &&
        (rows.size() >= kFewestHeadRecords || std::ranges::none_of(rows, has_comma)))
      mark = NumberStyle::Mark::kPoint;
  }
}

// Only a name that is expected tells one column of text from a file that is no table.
absl::StatusOr<std::optional<TableLayout>> ReadLoneColumn(const storage::Entry& part,
                                                          const ReadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Head head, ReadHeadWith(part, ',', kMostHeadRecords));
  const auto heads_it = [&](const std::string& name) {
    return absl::EqualsIgnoreCase(name, head.records.front()[0]);
  };
  if (head.width > 1 || head.records.size() < 2 ||
      std::ranges::none_of(options.known_names, heads_it))
    return std::nullopt;
  TableLayout layout = {.separator = ',',
                        .stored_width = 1,
                        .first_line = head.records[1].line,
                        .named = true,
                        .plain = false};
  layout.columns = GuessColumns(std::span(head.records).subspan(1), /*width=*/1);
  if (layout.columns.front().kind == Column::Kind::kNumber) return std::nullopt;
  layout.columns.front().name = head.records.front()[0];
  return layout;
}

// It also refuses what is not text.
absl::StatusOr<std::string> SomeLine(const storage::Entry& part) {
  ABSL_ASSIGN_OR_RETURN(Lines lines, Lines::Open(part, {.end = part.size}, kTableHeadBytes / 4));
  std::string last;
  for (size_t i = 0; i < kFewestHeadRecords; ++i) {
    ABSL_ASSIGN_OR_RETURN(const std::string_view line, lines.Next());
    if (!line.empty()) last = line;
  }
  return last;
}

}  // namespace

bool IsFiller(const Fields& cells, size_t width) {
  const bool lone = cells.size() == 1 || (!cells.empty() && cells.size() < width);
  return std::ranges::all_of(
             cells, [](std::string_view cell) { return cell.empty() || cell == "\x1a"; }) ||
         (lone && (IsComment(cells[0]) || cells[0].starts_with("```")));
}

absl::StatusOr<std::optional<TableLayout>> ReadTableLayout(const storage::Entry& part,
                                                           const ReadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const std::string line, SomeLine(part));
  const auto is_number = [](std::string_view cell) {
    return ParseNumber(cell, Dialect::Decimals::kEither).has_value();
  };
  if (const Fields words = Split(line, ' ');
      words.size() > 1 && std::ranges::all_of(words, is_number))
    return std::nullopt;
  ABSL_ASSIGN_OR_RETURN(const Head head, ReadTableHead(part));
  if (head.width == 1) return ReadLoneColumn(part, options);

  const Opener opening(head, options);
  const std::span<const Record> rows = opening.rows();
  TableLayout layout = {
      .separator = head.separator,
      .stored_width = head.width,
      .first_line = rows.empty() ? head.records.back().line + 1 : rows.front().line,
      .named = opening.header() != nullptr,
      .padded = absl::StrContains(line, std::string{head.separator, ' '})};
  Record names = layout.named ? *opening.header() : Record();
  int width = names.width();
  const auto has_row_name = [&](const Record& row) {
    return std::ssize(row.cells) == std::ssize(names.cells) + 1 && row.width() > width;
  };
  if (layout.named && 2 * std::ranges::count_if(rows, has_row_name) > std::ssize(rows)) {
    names.cells.emplace(names.cells.begin());  // As R writes them.
    ++width;
  }
  for (const Record& row : rows) {
    if (!layout.named && std::ssize(row.cells) == head.width) width = std::max(width, row.width());
  }
  layout.columns = GuessColumns(rows, width);
  ShareDecimalMark(layout.columns);
  AssumeDecimalPoint(rows, head.separator, layout.columns);
  layout.plain = HasOnlyNumbers(rows, layout.columns);
  for (int i = 0; i < width && layout.named; ++i) {
    layout.columns[i].name = names[i];
    if (IsIndexName(names[i])) layout.columns[i].role = Column::Role::kIndex;
  }
  for (const Record& record : opening.above()) {
    if (&record == opening.header()) continue;
    layout.assumptions.push_back(absl::StrCat("line ", record.line, " of ", Quoted(part.name()),
                                              " is no row, and is skipped"));
  }
  return layout;
}

}  // namespace podring::csv

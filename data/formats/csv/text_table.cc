#include "data/formats/csv/text_table.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "common/text/counted.h"
#include "data/formats/csv/raw_rows.h"
#include "data/formats/csv/records.h"
#include "data/formats/label_names.h"
#include "data/formats/record_parts.h"

namespace podring::csv {
namespace {

bool SaysTotal(std::string_view cell) {
  return cell.size() <= 11 && IsNamed(cell, {"total", "totals", "grand total", "sum"});
}

// Passes on all rows but a spreadsheet's sums. Among text, "Total" may as well be a category, so
// there it counts only in the last row, with other text left empty, and if no earlier row has it.
class WithoutTotals {
 public:
  WithoutTotals(std::span<const Column> columns, RawRows& rows) : columns_(columns), rows_(rows) {}

  absl::Status Add(const Fields& cells, int64_t line) {
    if (!held_.empty()) {
      ABSL_RETURN_IF_ERROR(rows_.Add(Fields(held_.begin(), held_.end()), held_line_));
      held_.clear();
    }
    if (!SaysTotal(cells[0])) return rows_.Add(cells, line);
    if (columns_[0].kind != Column::Kind::kText) return absl::OkStatus();
    if (std::exchange(seen_, true) || !LeavesTextEmpty(cells)) return rows_.Add(cells, line);
    held_.assign(cells.begin(), cells.end());
    held_line_ = line;
    return absl::OkStatus();
  }

 private:
  bool LeavesTextEmpty(const Fields& cells) const {
    for (size_t i = 1; i < columns_.size(); ++i) {
      if (columns_[i].kind != Column::Kind::kNumber && cells[i].empty()) return true;
    }
    return false;
  }

  std::span<const Column> columns_;
  RawRows& rows_;
  bool seen_ = false;
  std::vector<std::string> held_;
  int64_t held_line_ = 0;
};

class TextTable final : public Source {
 public:
  TextTable(Description description, std::vector<storage::Entry> parts, bool named)
      : Source(std::move(description)), parts_(std::move(parts)) {
    options_.headerless = !named;
    for (const Column& column : this->description().columns) {
      if (!column.name.empty()) options_.known_names.push_back(column.name);
    }
  }

  int64_t pieces() const override { return std::ssize(parts_); }
  std::string_view FileOf(int64_t piece) const override { return parts_[piece].uri; }

  absl::Status Scan(int64_t /*piece*/, const Selection& /*selection*/,
                    Sink /*sink*/) const override {
    return storage::BadFile(description().uri, "holds text, not numbers; use --model tabular");
  }

  absl::Status ScanRaw(int64_t piece, std::span<const int> columns, RawSink sink) const override {
    const storage::Entry& part = parts_[piece];
    if (part.size == 0) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const std::optional<TableLayout> layout, ReadTableLayout(part, options_));
    if (!layout)
      return storage::BadFile(part.uri, "has no columns, unlike the other parts; remove it");
    ABSL_ASSIGN_OR_RETURN(const std::vector<int> places, PlacesOf(columns, *layout, part));
    const auto blame = [&](int64_t line, std::string_view complaint) {
      return storage::BadFile(part.uri, absl::StrCat("line ", line, complaint));
    };
    RawRows rows(places, blame, sink);
    WithoutTotals kept(layout->columns, rows);
    ABSL_ASSIGN_OR_RETURN(Records records,
                          Records::Open(part, layout->separator, layout->stored_width, kRunBytes));
    const size_t width = layout->columns.size();
    int64_t fillers = 0;
    while (true) {
      ABSL_ASSIGN_OR_RETURN(const bool more, records.Next());
      if (!more) return rows.Flush();
      const Fields& cells = records.cells();
      if (records.line() < layout->first_line || IsFiller(cells, width)) {
        if (++fillers > kMostFillers)
          return blame(records.line(), " follows millions of blank lines; remove them");
        continue;
      }
      if (cells.size() < width ||
          !std::all_of(cells.begin() + std::ssize(layout->columns), cells.end(),
                       std::mem_fn(&std::string_view::empty))) {
        return blame(
            records.line(),
            absl::StrFormat(" has %s, but %s has %d; correct or remove the row",
                            Counted(std::ssize(cells), "column"),
                            layout->named ? "the header" : "the dataset's first row", width));
      }
      // Parts may have been joined into one file.
      const bool is_header =
          layout->named &&
          std::ranges::equal(std::span(cells).first(width), layout->columns, {}, {}, &Column::name);
      if (is_header) continue;
      ABSL_RETURN_IF_ERROR(kept.Add(cells, records.line()));
    }
  }

 private:
  static constexpr int64_t kMostFillers = 1 << 22;

  // The parts need not have their columns in one order, nor all a header.
  absl::StatusOr<std::vector<int>> PlacesOf(std::span<const int> columns, const TableLayout& layout,
                                            const storage::Entry& part) const {
    const std::vector<Column>& first = description().columns;
    const auto differs = [&] {
      return storage::BadFile(
          part.uri,
          "has other columns than the first part; give every part the same columns and header");
    };
    std::vector<int> places(columns.begin(), columns.end());
    if (!layout.named)
      return layout.columns.size() == first.size() ? absl::StatusOr<std::vector<int>>(places)
                                                   : differs();
    for (int& place : places) {
      const auto is_it = [&](const Column& column) {
        return absl::EqualsIgnoreCase(column.name, first[place].name);
      };
      if (place < std::ssize(layout.columns) && is_it(layout.columns[place])) continue;
      const auto found = std::ranges::find_if(layout.columns, is_it);
      if (found == layout.columns.end()) return differs();
      place = static_cast<int>(found - layout.columns.begin());
    }
    return places;
  }

  std::vector<storage::Entry> parts_;
  ReadOptions options_;
};

}  // namespace

std::unique_ptr<Source> OpenTextTable(std::vector<storage::Entry> parts,
                                      const TableLayout& layout) {
  Description description = {.format = "CSV",
                             .uri = UriOfParts(parts),
                             .columns = layout.columns,
                             .assumptions = layout.assumptions,
                             .only_raw = true,
                             .padded = layout.padded};
  return std::make_unique<TextTable>(std::move(description), std::move(parts), layout.named);
}

}  // namespace podring::csv

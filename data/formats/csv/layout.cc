#include "data/formats/csv/layout.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <span>

#include "common/text/quoted.h"
#include "data/formats/csv/lines.h"
#include "data/formats/label_names.h"

namespace podring::csv {
namespace {

constexpr int64_t kHeadBytes = 128 << 10;
constexpr size_t kMinHeadLines = 4;
constexpr size_t kMaxHeadLines = 256;
// Fewer columns than this may well hold 0, 1, 2 and so on as a sample.
constexpr size_t kLongCount = 5;
// With this many, not even a row among millions does.
constexpr int kImplausibleCount = 16;

struct Line {
  std::string text;
  int64_t offset = 0;
};

absl::StatusOr<std::vector<Line>> ReadHead(const storage::Entry& part) {
  ABSL_ASSIGN_OR_RETURN(Lines lines, Lines::Open(part, {.end = part.size}, kHeadBytes));
  std::vector<Line> head;
  int64_t bytes = 0;
  while (head.size() < kMinHeadLines || (head.size() < kMaxHeadLines && bytes < kHeadBytes)) {
    ABSL_ASSIGN_OR_RETURN(const std::string_view line, lines.Next());
    if (line.empty()) break;
    head.push_back({.text = std::string(line), .offset = lines.offset()});
    bytes += std::ssize(line);
    if (bytes > kMaxLineBytes / 2 && head.size() >= 2) break;
  }
  return head;
}

// np.savetxt writes its header as a comment.
Fields SplitNames(std::string_view line, char separator) {
  return Split(IsComment(line) ? line.substr(1) : absl::StripPrefix(line, "#"), separator);
}

struct Census {
  int64_t numbers = 0;
  int64_t missing = 0;
  int64_t words = 0;
  bool counts = true;  // Whether the numbers are 0, 1, 2..., as pandas names columns by default.
};

Census TakeCensus(const Fields& fields) {
  Census census;
  for (const std::string_view field : fields) {
    if (field.empty()) continue;
    if (IsMissing(field)) {
      ++census.missing;
      census.counts = false;
    } else if (ParseNumber(field, Dialect::Decimals::kEither) || field.starts_with('[')) {
      census.counts = census.counts && field == absl::AlphaNum(census.numbers).Piece();
      ++census.numbers;
    } else {
      ++census.words;
    }
  }
  return census;
}

bool NamesLabel(const Fields& fields, std::string_view chosen) {
  if (!FindLabelNames(fields).empty()) return true;
  return !chosen.empty() && !ParseNumber(chosen, Dialect::Decimals::kPoint) &&
         std::ranges::count(fields, chosen) > 0;
}

// A row with a few words in it is still a sample, so that they are reported and not dropped. So
// is any full row with a number in it that is `under_header`.
bool IsSample(std::string_view line, char separator, size_t columns, std::string_view label,
              bool under_header) {
  const Fields fields = Split(line, separator);
  const Census census = TakeCensus(fields);
  if (IsComment(line)) return false;
  if (census.numbers == 0) return census.words == 0;
  if (under_header && 2 * fields.size() > columns) return true;
  if (NamesLabel(fields, label)) return false;
  if (census.counts && census.numbers >= 2 && (fields.size() >= kLongCount || fields[0].empty())) {
    return false;
  }
  const int64_t values = census.numbers + census.missing;
  // A header may name a few columns by numbers, but none by a fraction or a list.
  const bool measures = std::ranges::any_of(fields, [](std::string_view field) {
    return field.starts_with('[') ||
           (absl::StrContains(field, '.') && ParseNumber(field, Dialect::Decimals::kPoint));
  });
  return values > census.words ||
         (fields.size() == columns && (values == census.words || measures));
}

// Whether a line above the samples names their columns, rightly or not, and is no title.
bool IsHeader(std::string_view line, char separator, size_t columns) {
  const Fields names = SplitNames(line, separator);
  if (IsComment(line) || separator == ' ') return names.size() == columns;
  const size_t filled = names.size() - std::ranges::count(names, "");
  return filled >= 2 && (2 * filled > columns || !FindLabelNames(names).empty());
}

// Whether it is so plainly the header that no later line is a title.
bool IsSureHeader(std::string_view line, char separator, size_t columns, std::string_view label) {
  if (!IsHeader(line, separator, columns)) return false;
  const Fields names = SplitNames(line, separator);
  // A title that is split at its spaces may have any number of words.
  const bool has_every_name = separator != ' ' && !IsComment(line) && names.size() == columns &&
                              TakeCensus(names).words == std::ssize(names) - names[0].empty();
  return has_every_name || NamesLabel(names, label);
}

// pandas writes every float with a point, so above floats even "0,1,2" is its header.
bool IsShortCount(std::span<const Line> lines, char separator) {
  const Census census = TakeCensus(Split(lines[0].text, separator));
  return lines.size() > 1 && census.counts && census.words == 0 && census.numbers >= 2 &&
         std::ranges::all_of(lines.subspan(1),
                             [](const Line& line) { return absl::StrContains(line.text, '.'); });
}

bool HasNumbersLike(std::string_view line, std::string_view sample, char separator) {
  const auto is_number = [](std::string_view field) {
    return ParseNumber(field, Dialect::Decimals::kEither).has_value();
  };
  const Fields fields = Split(line, separator);
  const Census census = TakeCensus(fields);
  return !IsComment(line) && census.words > 0 && census.numbers > 0 &&
         FindLabelNames(fields).empty() &&
         std::ranges::equal(fields, Split(sample, separator), {}, is_number, is_number);
}

int FewestColumns(const ReadOptions& options) { return options.labelled ? 2 : 1; }

void TakeHeader(std::span<const Line> above, const ReadOptions& options, Layout& layout) {
  const std::string_view label = options.label_column;
  const char separator = layout.dialect.separator;
  const Line* header = nullptr;
  bool has_label = false;
  for (const Line& line : above) {
    if (!IsHeader(line.text, separator, layout.columns)) continue;
    const bool names_label = NamesLabel(SplitNames(line.text, separator), label);
    if (has_label && !names_label) continue;  // Such as a row of units.
    header = &line;
    has_label = names_label;
  }
  for (const Line& line : above) {
    (&line == header ? layout.header : layout.titles.emplace_back()) = line.text;
  }
  if (!layout.titles.empty()) {
    layout.assumptions.push_back(
        absl::StrCat(layout.titles.size() == 1 ? "the line " : "the lines from ",
                     Quoted(layout.titles[0].substr(0, 40)), " above the samples can be skipped"));
  }
  if (header == nullptr) return;

  const Fields names = layout.Names();
  layout.columns = std::ssize(names);
  while (layout.columns - layout.index_columns > FewestColumns(options) &&
         IsIndexName(names[layout.index_columns])) {
    layout.assumptions.push_back(
        absl::StrCat("column ", ++layout.index_columns, " numbers the rows, and is no feature"));
  }
  layout.named = TakeCensus({names.begin() + layout.index_columns, names.end()}).words > 0;
  if (!layout.named) layout.assumptions.emplace_back("the row 0, 1, 2... is a header");
}

bool IsWord(std::string_view field, Dialect::Decimals decimals) {
  // In another script, but not a number behind a currency's sign or a typeset minus.
  if (!absl::ascii_isascii(field[0])) return std::ranges::none_of(field, absl::ascii_isdigit);
  return absl::ascii_isalpha(field[0]) && !ParseNumber(field, decimals);
}

// Such as {2, 3} for [[1, 2, 3], [4, 5, 6]]. Any deeper or ragged list is taken as flat.
std::vector<int64_t> DimsOfList(std::string_view list, int64_t items) {
  const int64_t rows = std::ranges::count(list, '[') - 1;
  const bool matrix = rows > 0 && items % rows == 0 && !absl::StrContains(list, "[[[");
  return matrix ? std::vector{rows, items / rows} : std::vector{items};
}

// A column is text if it has a word in some of the rows, and in none what could be a number.
std::vector<Column> DescribeColumns(std::span<const Line> rows, const Layout& layout) {
  enum class Seen : uint8_t { kNothing, kWords, kOther };
  std::vector<Seen> seen(layout.columns);
  std::vector<Column> columns(layout.columns);
  Fields items;
  for (const Line& row : rows) {
    const Fields fields = Split(row.text, layout.dialect.separator);
    for (size_t i = 0; i < std::min(fields.size(), seen.size()); ++i) {
      if (IsMissing(fields[i])) columns[i].has_gaps = true;
      if (seen[i] == Seen::kOther || IsMissing(fields[i])) continue;
      seen[i] = IsWord(fields[i], layout.dialect.decimals) ? Seen::kWords : Seen::kOther;
      if (SplitList(fields[i], items)) columns[i].dims = DimsOfList(fields[i], std::ssize(items));
    }
  }
  const Fields names = layout.named ? layout.Names() : Fields();
  for (int i = 0; i < layout.columns; ++i) {
    if (layout.named) columns[i].name = names[i];
    if (i < layout.index_columns) columns[i].role = Column::Role::kIndex;
    if (seen[i] == Seen::kWords) columns[i].kind = Column::Kind::kText;
    columns[i].list = columns[i].dims.size() == 1;
    columns[i].style.decimal_mark = static_cast<NumberStyle::Mark>(layout.dialect.decimals);
    if (seen[i] == Seen::kWords) columns[i].fault = "holds text, not numbers";
    if (columns[i].size() == 0)
      columns[i].fault = "has an empty list; give every row the same number of values";
  }
  return columns;
}

}  // namespace

Fields Layout::Names() const { return SplitNames(header, dialect.separator); }

absl::StatusOr<std::optional<Layout>> ReadLayout(const storage::Entry& part,
                                                 const ReadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Line> head, ReadHead(part));
  if (head.empty()) return std::nullopt;
  std::vector<std::string_view> texts(head.size());
  std::ranges::transform(head, texts.begin(), &Line::text);
  Layout layout{.dialect = GuessDialect(texts), .uri = part.uri};
  const char separator = layout.dialect.separator;

  const size_t last_width = Split(texts.back(), separator).size();
  auto first = head.begin();
  for (bool under_header = false; first != head.end(); ++first) {
    if (IsSample(first->text, separator, last_width, options.label_column, under_header)) break;
    under_header =
        under_header || IsSureHeader(first->text, separator, last_width, options.label_column);
  }
  if (first == head.end()) {
    // A part may have only a header, perhaps under a title.
    if (head.size() == 1 ||
        (head.size() <= kMinHeadLines && last_width > 1 &&
         NamesLabel(SplitNames(texts.back(), separator), options.label_column))) {
      return std::nullopt;
    }
    return BadLine(part, head[1].offset,
                   absl::StrCat(" is not a row of numbers, nor is any near it: ",
                                Quoted(texts[1].substr(0, 60)),
                                "; write a label and features in each row, all as numbers"));
  }
  if (first == head.begin() && IsShortCount(head, separator)) ++first;
  // Rows that are mostly text are samples all the same, if they have numbers where those below do.
  while (first != head.begin() && HasNumbersLike(first[-1].text, first->text, separator)) --first;

  layout.columns = std::ssize(Split(first->text, separator));
  TakeHeader({head.begin(), first}, options, layout);
  if (layout.columns < FewestColumns(options)) {
    return BadLine(part, first->offset,
                   " has one column; write a label and its features, with commas between them");
  }
  if (layout.columns > kMaxColumns) {
    return BadLine(part, first->offset,
                   absl::StrCat(" has more than the limit of ", kMaxColumns,
                                " columns; put each sample on a line of its own"));
  }
  layout.header_is_unlike_samples = layout.named || layout.index_columns > 0 ||
                                    layout.columns >= kImplausibleCount ||
                                    absl::StrContains(first->text, '.');
  layout.described = DescribeColumns({first, head.end()}, layout);
  // A number in pandas' own header is a name only if the user calls the label by it.
  const Fields numbers = layout.named || layout.header.empty() ? Fields() : layout.Names();
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] == options.label_column) layout.described[i].name = numbers[i];
  }
  if (layout.dialect.decimals == Dialect::Decimals::kComma) {
    layout.assumptions.emplace_back("a comma in a number is its decimal mark");
  }
  return layout;
}

Opening ClassifyOpening(std::string_view line, const Layout& layout, bool under_header) {
  const char separator = layout.dialect.separator;
  if (std::ranges::count(layout.titles, line) > 0) return Opening::kSkipped;
  if (SplitNames(line, separator) == layout.Names()) return Opening::kHeader;
  if (IsSample(line, separator, layout.columns, "", under_header)) return Opening::kSample;
  // Titles may differ from part to part, as by a date.
  if (!IsHeader(line, separator, layout.columns)) {
    return IsComment(line) || !layout.titles.empty() ? Opening::kSkipped : Opening::kSample;
  }
  return IsComment(line) && layout.header.empty() ? Opening::kSkipped : Opening::kOtherHeader;
}

}  // namespace podring::csv

#include "data/formats/csv/text_values.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <absl/time/time.h>

#include <algorithm>
#include <set>

#include "common/text/missing_words.h"
#include "data/formats/csv/fields.h"

namespace podring::csv {
namespace {

using Mark = NumberStyle::Mark;

constexpr size_t kLongestValue = 64;  // Of a number or a date.

std::string_view UnitOf(std::string_view cell) {
  const size_t end = cell.find_last_of("0123456789") + 1;
  const std::string_view rest = cell.substr(end);
  // "3rd" and "12B" are names.
  return end > 0 && rest.starts_with(' ') ? rest.substr(1) : "";
}

// Without the marks between its thousands. None if they are not three digits apart.
std::optional<std::string> Ungrouped(std::string_view number, char decimal_mark) {
  const size_t whole = std::min(number.find(decimal_mark), number.size());
  const std::vector<std::string_view> groups =
      absl::StrSplit(number.substr(0, whole), absl::ByAnyChar(decimal_mark == '.' ? ", '" : ". '"));
  std::string plain(groups.front());
  const std::string_view first = absl::StripPrefix(groups.front(), "-");
  if (groups.size() > 1 && (first.empty() || first.size() > 3 || first[0] == '0'))
    return std::nullopt;
  for (const std::string_view group : std::span(groups).subspan(1)) {
    if (group.size() != 3) return std::nullopt;
    plain += group;
  }
  return plain.append(number.substr(whole));
}

std::optional<double> ParseWithMark(std::string_view cell, bool comma, std::string_view unit) {
  const auto decimals = comma ? Dialect::Decimals::kComma : Dialect::Decimals::kPoint;
  if (const std::optional<double> plain = ParseNumber(cell, decimals)) return plain;
  if (cell.size() > kLongestValue || std::ranges::none_of(cell, absl::ascii_isdigit))
    return std::nullopt;
  const bool percent = absl::ConsumeSuffix(&cell, "%");
  const std::string bare = absl::StrReplaceAll(absl::StripSuffix(cell, unit), {{"$", ""},
                                                                               {"€", ""},
                                                                               {"£", ""},
                                                                               {"¥", ""},
                                                                               {"\u00a0", " "},
                                                                               {"\u202f", " "},
                                                                               {"\u2212", "-"}});
  const std::optional<std::string> digits =
      Ungrouped(absl::StripAsciiWhitespace(bare), comma ? ',' : '.');
  const std::optional<double> value = digits ? ParseNumber(*digits, decimals) : std::nullopt;
  return value && percent ? *value / 100 : value;
}

NumberStyle GuessStyle(std::span<const std::string_view> cells) {
  NumberStyle style = {.unit = std::string(cells.empty() ? "" : UnitOf(cells.back()))};
  int64_t points = 0;
  int64_t commas = 0;
  for (const std::string_view cell : cells) {
    const bool with_point = ParseWithMark(cell, false, style.unit).has_value();
    const bool with_comma = ParseWithMark(cell, true, style.unit).has_value();
    if (with_point != with_comma) ++(with_point ? points : commas);
  }
  style.decimal_mark = commas > points ? Mark::kComma : points == 0 ? Mark::kUnclear : Mark::kPoint;
  return style;
}

// As a postcode has, which makes it a name.
bool HasLeadingZero(std::string_view cell) {
  return cell.size() > 2 && cell[0] == '0' && std::ranges::all_of(cell, absl::ascii_isdigit);
}

bool IsList(std::string_view cell) { return cell.starts_with('[') && cell.ends_with(']'); }

Column GuessLists(std::span<const std::string_view> cells) {
  std::vector<std::string_view> all;
  std::vector<std::string_view> items;
  std::set<int64_t> lengths;
  for (const std::string_view cell : cells) {
    SplitItems(cell, "", items);
    all.insert(all.end(), items.begin(), items.end());
    lengths.insert(std::ssize(items));
  }
  const auto is_number = [](std::string_view item) {
    return IsMissing(item) || ParseNumber(item, Dialect::Decimals::kPoint);
  };
  Column column = {
      .kind = std::ranges::all_of(all, is_number) ? Column::Kind::kNumber : Column::Kind::kText,
      .list = true};
  column.integers =
      std::ranges::none_of(all, [](std::string_view item) { return absl::StrContains(item, '.'); });
  if (lengths.size() == 1 && *lengths.begin() > 0) column.dims = {*lengths.begin()};
  return column;
}

}  // namespace

bool IsMissingCategory(std::string_view cell) {
  return cell.size() <= 4 && std::ranges::count(kMissingCategories, cell) > 0;
}

bool IsMissingNumber(std::string_view cell) {
  if (!cell.empty() && absl::ascii_isdigit(cell.back())) return false;
  return IsMissing(cell) || cell == "NaT" ||
         (cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?')));
}

std::optional<double> ParseStyledNumber(std::string_view cell, const NumberStyle& style) {
  const std::optional<double> value =
      ParseWithMark(cell, style.decimal_mark == Mark::kComma, style.unit);
  if (style.decimal_mark != Mark::kUnclear) return value;
  const std::optional<double> other = ParseWithMark(cell, true, style.unit);
  return !value ? other : !other || other == value ? value : std::nullopt;
}

void SplitItems(std::string_view cell, std::string_view separator,
                std::vector<std::string_view>& items) {
  items.clear();
  if (IsMissingCategory(cell)) return;
  if (!separator.empty() || !IsList(cell)) {
    separator.empty() ? items.push_back(cell)
                      : void(items = absl::StrSplit(cell, separator, absl::SkipWhitespace()));
    for (std::string_view& item : items) item = absl::StripAsciiWhitespace(item);
    return;
  }
  const std::string_view between = absl::StrContains(cell, ',') ? "[]," : "[] \n";
  for (size_t at = 0; (at = cell.find_first_not_of("[], \n", at)) != cell.npos;) {
    const bool quoted = cell[at] == '\'' || cell[at] == '"';
    const size_t end = std::min(
        quoted ? cell.find(cell[at], at + 1) : cell.find_first_of(between, at), cell.size() - 1);
    at += quoted ? 1 : 0;
    items.push_back(absl::StripAsciiWhitespace(cell.substr(at, end - at)));
    at = end + 1;
  }
}

DateParser::DateParser(std::string_view format) : has_format_(!format.empty()) {
  std::vector<std::string> dates = {"%Y-%m-%d",  "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y",
                                    "%b %d, %Y", "%b %d %Y", "%d.%m.%y", "%d-%b-%y"};
  if (!format.empty()) dates.emplace(dates.begin(), format);
  if (format == kDayFirst || format == kMonthFirst) {
    dates.push_back(absl::StrReplaceAll(format, {{"/", "-"}}));
    dates.push_back(absl::StrReplaceAll(format, {{"Y", "y"}}));
  }
  for (const char* time : {"", " %H:%M:%E*S", "T%H:%M:%E*S", " %H:%M", "T%H:%M", "T%H:%M:%E*S%Ez",
                           " %H:%M:%E*S%Ez", " %H:%M:%E*S UTC", " %I:%M %p", " %I:%M:%S %p"}) {
    for (const std::string& date : dates) formats_.push_back(date + time);
  }
}

std::optional<double> DateParser::Parse(std::string_view cell) {
  if (cell.size() < 6 || cell.size() > kLongestValue ||
      std::ranges::count_if(cell, absl::ascii_isdigit) < 3)
    return std::nullopt;
  // %Y takes two digits too, for a year in antiquity.
  const absl::Time earliest = absl::FromCivil(absl::CivilYear(1000), absl::UTCTimeZone());
  for (size_t tried = 0; tried < formats_.size(); ++tried) {
    const size_t index = (last_ + tried) % formats_.size();
    absl::Time time;
    if (!absl::ParseTime(formats_[index], cell, &time, nullptr) || time < earliest) continue;
    last_ = index;
    return absl::ToDoubleSeconds(time - absl::UnixEpoch()) / kSecondsInADay;
  }
  if (has_format_) return std::nullopt;
  // 01/01/2000 is the same either way.
  const std::optional<double> day = DateParser(kDayFirst).Parse(cell);
  return day == DateParser(kMonthFirst).Parse(cell) ? day : std::nullopt;
}

Column GuessColumn(std::span<const std::string_view> cells) {
  std::vector<std::string_view> present(cells.begin(), cells.end());
  const bool has_gaps = std::erase_if(present, IsMissingNumber) > 0;
  if (!present.empty() && std::ranges::all_of(present, IsList)) return GuessLists(present);

  Column column = {.has_gaps = has_gaps, .style = GuessStyle(present)};
  const NumberStyle either = {.decimal_mark = Mark::kComma, .unit = column.style.unit};
  // A stray word is a fault to report, and no reason to take all else for names.
  const auto nearly_all = [&](const auto& fits) {
    int64_t strays =
        std::min(std::max<int64_t>(std::ssize(present) / 50, 1), std::ssize(present) / 3);
    return std::ranges::all_of(present,
                               [&](std::string_view cell) { return fits(cell) || strays-- > 0; });
  };
  if (nearly_all([&](std::string_view cell) {
        return ParseStyledNumber(cell, column.style) || ParseStyledNumber(cell, either);
      })) {
    if (std::ranges::any_of(present, HasLeadingZero)) column.kind = Column::Kind::kText;
    return column;
  }
  DateParser day_first(kDayFirst);
  DateParser month_first(kMonthFirst);
  const bool dates = nearly_all(
      [&](std::string_view cell) { return day_first.Parse(cell) || month_first.Parse(cell); });
  return {.kind = dates ? Column::Kind::kDate : Column::Kind::kText, .has_gaps = has_gaps};
}

}  // namespace podring::csv

#include "data/formats/csv/fields.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fast_float/fast_float.h>

#include <algorithm>
#include <array>

namespace podring::csv {
namespace {

using Decimals = Dialect::Decimals;

// In order of preference: a comma may be a decimal mark, and a space may be padding.
constexpr std::string_view kSeparators = ";\t|, ";
constexpr size_t kSampleBytes = 4096;  // Of each line.

// The position of the quote that closes the one that starts the text.
size_t FindClosingQuote(std::string_view text) {
  size_t at = text.find('"', 1);
  while (at != text.npos && text.substr(at + 1).starts_with('"')) at = text.find('"', at + 2);
  return at;
}

std::optional<double> Parse(std::string_view field, char decimal_mark) {
  const fast_float::parse_options options(
      fast_float::chars_format::general | fast_float::chars_format::allow_leading_plus,
      decimal_mark);
  const char* const begin = field.data();
  const char* const end = begin + field.size();
  double value = 0;
  // A number that is out of range becomes zero or infinite.
  const auto result = fast_float::from_chars_advanced(begin, end, value, options);
  if (result.ec == std::errc::invalid_argument || result.ptr != end) return std::nullopt;
  return value;
}

char GuessSeparator(std::span<const std::string_view> lines) {
  const std::string_view hint = absl::StripPrefix(lines.front(), "\"");
  if (absl::StartsWithIgnoreCase(hint, "sep=") && hint.size() > 4 &&
      absl::StrContains(kSeparators, hint[4])) {
    return hint[4];
  }
  char best = ',';
  int64_t most_numbers = 0;
  Fields fields;
  for (const char separator : kSeparators) {
    int64_t numbers = 0;
    for (const std::string_view line : lines) {
      Split(line.substr(0, kSampleBytes), separator, 0, fields);
      if (fields.size() < 2) continue;
      numbers += std::ranges::count_if(fields, [](std::string_view field) {
        return ParseNumber(field, Decimals::kEither) ||
               (field.starts_with('[') && field.ends_with(']'));
      });
    }
    if (numbers > most_numbers) {
      most_numbers = numbers;
      best = separator;
    }
  }
  return best;
}

// Such as "1,234", which is a fraction in some countries and a whole number in others.
bool MayGroupThousands(std::string_view field, char mark) {
  field = absl::StripPrefix(field, "-");
  const size_t at = field.find(mark);
  return at >= 1 && at <= 3 && field.size() == at + 4 && field[0] != '0' &&
         std::ranges::count_if(field, absl::ascii_isdigit) == std::ssize(field) - 1;
}

Decimals GuessDecimals(std::span<const std::string_view> lines, char separator) {
  int64_t points = 0;
  int64_t doubtful_points = 0;
  int64_t commas = 0;
  for (const std::string_view line : lines) {
    for (const std::string_view field : Split(line.substr(0, kSampleBytes), separator)) {
      if (absl::StrContains(field, '.') && Parse(field, '.')) {
        ++(MayGroupThousands(field, '.') ? doubtful_points : points);
      }
      if (absl::StrContains(field, ',') && Parse(field, ',') && !MayGroupThousands(field, ',')) {
        ++commas;
      }
    }
  }
  if (commas > points) return Decimals::kComma;
  if (points > 0 || separator != ';') return Decimals::kPoint;
  // Semicolons are what spreadsheets use where the comma is the decimal mark.
  return doubtful_points > 0 ? Decimals::kComma : Decimals::kEither;
}

}  // namespace

bool IsText(std::string_view bytes) {
  const auto is_control = [](char c) {
    return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c) && c != 0;
  };
  const int64_t zeros = std::ranges::count(bytes, '\0');
  return zeros == 0 || (32 * zeros < std::ssize(bytes) && std::ranges::none_of(bytes, is_control));
}

std::string_view Trim(std::string_view field) {
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  if (field.empty() || (absl::ascii_isgraph(field.front()) && absl::ascii_isgraph(field.back())))
    return field;
  field = field.substr(0, field.find_last_not_of('\0') + 1);
  field = absl::StripSuffix(absl::StripAsciiWhitespace(field), kNoBreakSpace);
  return absl::StripAsciiWhitespace(absl::StripPrefix(field, kNoBreakSpace));
}

void Split(std::string_view line, char separator, size_t columns, Fields& fields) {
  const auto is_separator = [&](char c) {
    return c == separator || (separator == ' ' && c == '\t');
  };
  const auto is_padding = [&](char c) { return c == ' ' || (c == '\t' && separator != '\t'); };
  fields.clear();
  size_t used = 0;
  while (std::ssize(fields) <= kMaxColumns) {
    line.remove_prefix(std::ranges::find_if_not(line, is_padding) - line.begin());
    const size_t closing = line.starts_with('"') ? FindClosingQuote(line) : line.npos;
    const size_t from = closing == line.npos ? 0 : closing;
    const size_t length =
        std::find_if(line.begin() + from, line.end(), is_separator) - line.begin();
    std::string_view field = Trim(line.substr(0, length));
    if (closing != line.npos && closing + 1 == field.size()) {
      field = Trim(field.substr(1, closing - 1));
    }
    fields.push_back(field);
    if (!field.empty() || (fields.size() <= columns && separator != ' ')) used = fields.size();
    if (length == line.size()) {
      fields.resize(used);
      return;
    }
    line.remove_prefix(length + 1);
  }
}

Fields Split(std::string_view line, char separator) {
  Fields fields;
  Split(line, separator, 0, fields);
  return fields;
}

bool SplitList(std::string_view field, Fields& items) {
  if (!field.starts_with('[') || !field.ends_with(']')) return false;
  items = absl::StrSplit(field, absl::ByAnyChar("[], \t"), absl::SkipEmpty());
  return true;
}

std::optional<double> ParseNumber(std::string_view field, Decimals decimals) {
  if (field.empty() || field.starts_with(',') || field.ends_with(',')) return std::nullopt;
  const bool comma = decimals == Decimals::kComma ||
                     (decimals == Decimals::kEither && absl::StrContains(field, ','));
  if (const std::optional<double> value = Parse(field, comma ? ',' : '.')) return value;
  if (absl::EqualsIgnoreCase(field, "true")) return 1;
  if (absl::EqualsIgnoreCase(field, "false")) return 0;
  return std::nullopt;
}

bool IsMissing(std::string_view field) {
  constexpr std::array<std::string_view, 11> kWords = {"",     "na",   "n/a", "#n/a", "<na>", "nan",
                                                       "null", "none", "\\n", "?",    "-"};
  return std::ranges::any_of(
      kWords, [&](std::string_view word) { return absl::EqualsIgnoreCase(field, word); });
}

Dialect GuessDialect(std::span<const std::string_view> lines) {
  const char separator = GuessSeparator(lines);
  return {.separator = separator, .decimals = GuessDecimals(lines, separator)};
}

}  // namespace podring::csv

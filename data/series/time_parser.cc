#include "data/series/time_parser.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <absl/time/time.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

namespace podring {
namespace {

double DaysSince1970(absl::CivilSecond time) {
  return static_cast<double>(time - absl::CivilSecond(1970)) / kSecondsInADay;
}

std::optional<int> NumberOfDigits(std::string_view text, size_t digits) {
  int number = 0;
  if (text.size() != digits || !std::ranges::all_of(text, absl::ascii_isdigit) ||
      !absl::SimpleAtoi(text, &number))
    return std::nullopt;
  return number;
}

// Takes Z, UTC, +01, +0100 or +01:00 off a text that has a time of day.
std::optional<int32_t> ConsumeZone(std::string_view& text) {
  const size_t clock = std::min(text.find(':'), text.find_last_of('T', 10));
  if (clock == text.npos) return std::nullopt;
  for (const std::string_view utc : {"Z", " UTC", " GMT"}) {
    if (absl::ConsumeSuffix(&text, utc)) return 0;
  }
  const size_t sign = text.find_last_of("+-");
  if (sign == text.npos || sign < text.find(':')) return std::nullopt;
  const std::string digits = absl::StrReplaceAll(text.substr(sign + 1), {{":", ""}});
  const std::optional<int> hhmm = NumberOfDigits(digits.size() == 2 ? digits + "00" : digits, 4);
  if (!hhmm || *hhmm > 1400 || *hhmm % 100 >= 60) return std::nullopt;
  const int32_t zone = (*hhmm / 100 * 3600 + *hhmm % 100 * 60) * (text[sign] == '-' ? -1 : 1);
  text = absl::StripTrailingAsciiWhitespace(text.substr(0, sign));
  return zone;
}

std::optional<double> ParseQuarterOrWeek(std::string_view cell) {
  std::string text = absl::StrReplaceAll(absl::AsciiStrToUpper(cell), {{"-", ""}, {" ", ""}});
  if (text.size() == 6 && text[0] == 'Q') std::ranges::rotate(text, text.begin() + 2);
  const std::optional<int> year = NumberOfDigits(std::string_view(text).substr(0, 4), 4);
  if (!year || text.size() < 6) return std::nullopt;
  const int part = NumberOfDigits(text.substr(5), text[4] == 'Q' ? 1 : 2).value_or(0);
  if (text[4] == 'Q' && part >= 1 && part <= 4)
    return DaysSince1970(absl::CivilMonth(*year, 3 * part - 2));
  // ISO 8601's first week has 4 January, and a week is of the year that has its Thursday.
  const absl::CivilDay monday =
      absl::PrevWeekday(absl::CivilDay(*year, 1, 5), absl::Weekday::monday) + 7 * (part - 1);
  if (text[4] != 'W' || (monday + 3).year() != *year) return std::nullopt;
  return DaysSince1970(monday);
}

std::optional<double> ParsePeriod(std::string_view cell) {
  constexpr std::array kFormats = {"%E4Y-%m",
                                   "%E4Y/%m",
                                   "%E4YM%m",
                                   "%m/%E4Y",
                                   "%m-%E4Y",
                                   "%b %E4Y",
                                   "%b-%E4Y",
                                   "%b-%y",
                                   "%E4Y %b",
                                   "%E4Y-%b",
                                   "%E4Y-%m-%d %H",
                                   "%E4Y-%m-%dT%H",
                                   "%E4Y%m%dT%H%M%S",
                                   "%E4Y%m%d %H:%M:%S",
                                   "%a, %d %b %E4Y %H:%M:%S"};
  for (const char* format : kFormats) {
    if (absl::Time time; absl::ParseTime(format, cell, &time, nullptr))
      return absl::ToDoubleSeconds(time - absl::UnixEpoch()) / kSecondsInADay;
  }
  return ParseQuarterOrWeek(cell);
}

}  // namespace

// %Y would take all the digits of 20240301.
TimeParser::TimeParser(std::string_view format)
    : dates_(absl::StrReplaceAll(format, {{"%Y%", "%E4Y%"}})) {}

std::optional<RowTime> TimeParser::Parse(std::string_view cell) {
  cell = absl::StripAsciiWhitespace(cell);
  std::string_view local = cell;
  const std::optional<int32_t> zone = ConsumeZone(local);
  if (const std::optional<double> days = ParseDays(local)) {
    const std::optional<RowTime> time = TimeOfDays(*days);
    if (!time) return std::nullopt;
    return RowTime{.at = time->at - zone.value_or(0), .zone = zone};
  }
  // A format of the user's may spell out the zone.
  const std::optional<double> days = zone ? dates_.Parse(cell) : std::nullopt;
  return days ? TimeOfDays(*days) : std::nullopt;
}

std::optional<double> TimeParser::ParseDays(std::string_view text) {
  for (int tried = 0; tried < 2; ++tried, were_periods_ = !were_periods_) {
    if (const auto days = were_periods_ ? ParsePeriod(text) : dates_.Parse(text)) return days;
  }
  return std::nullopt;
}

std::optional<RowTime> TimeOfDays(double days) {
  if (days >= DaysSince1970(absl::CivilYear(1)) && days < DaysSince1970(absl::CivilYear(10'000)))
    return RowTime{.at = std::round(1e5L * kSecondsInADay * days) / 1e5L};
  return std::nullopt;
}

std::optional<RowTime> TimeOfDigits(long double number) {
  if (number != std::floor(number) || number < 180'000 || number > 1e14L) return std::nullopt;
  const std::string text = absl::StrCat(static_cast<int64_t>(number));
  if (text.size() % 2 != 0 || text < "1800" || text >= "2200") return std::nullopt;
  constexpr std::string_view kFormat = "%E4Y%m%d%H%M%S";
  absl::Time time;
  if (!absl::ParseTime(kFormat.substr(0, text.size()), text, &time, nullptr)) return std::nullopt;
  return RowTime{.at = static_cast<long double>(absl::ToUnixSeconds(time))};
}

}  // namespace podring

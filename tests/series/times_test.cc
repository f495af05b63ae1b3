#include <absl/strings/str_cat.h>
#include <absl/time/time.h>
#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <random>
#include <vector>

#include "data/series/time_parser.h"

namespace podring {
namespace {

using absl::CivilDay;
using absl::CivilMonth;
using absl::CivilSecond;

constexpr int kRounds = 200;

RowTime At(CivilSecond time) { return {.at = static_cast<long double>(time - CivilSecond(1970))}; }

CivilSecond AnyTime(std::mt19937& random) {
  return CivilSecond(1970) + static_cast<int64_t>(random() % 3'000'000'000U);
}

std::string Spelled(const char* format, CivilSecond time) {
  return absl::FormatTime(format, absl::FromCivil(time, absl::UTCTimeZone()), absl::UTCTimeZone());
}

long double SecondsOf(TimeParser& parser, const std::string& text) {
  return parser.Parse(text).value_or(RowTime{.at = -1}).at;
}

TEST(TimeParserTest, ReadsWhatStrftimeWrites) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  TimeParser parser(csv::kDayFirst);
  for (int round = 0; round < kRounds; ++round) {
    const CivilSecond time = AnyTime(random);
    const auto expect = [&](std::initializer_list<const char*> formats, CivilSecond meant) {
      for (const char* format : formats)
        EXPECT_EQ(SecondsOf(parser, Spelled(format, time)), At(meant).at) << Spelled(format, time);
    };
    expect({"%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M:%S", "%Y%m%dT%H%M%SZ",
            "%d %b %Y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S GMT", " %d.%m.%Y %H:%M:%S "},
           time);
    expect({"%Y-%m-%d %H", "%Y/%m/%d %H:00"}, absl::CivilHour(time));
    expect({"%Y-%m-%d", "%d/%m/%y", "%B %d, %Y", "%d-%b-%Y"}, CivilDay(time));
    expect({"%Y-%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%y", "%YM%m", "%Y %b"}, CivilMonth(time));
    expect({"%G-W%V"}, absl::PrevWeekday(CivilDay(time) + 1, absl::Weekday::monday));
    const int quarter = (time.month() + 2) / 3;
    for (const std::string& text :
         {absl::StrCat(time.year(), "Q", quarter), absl::StrCat("q", quarter, " ", time.year())})
      EXPECT_EQ(SecondsOf(parser, text), At(CivilMonth(time.year(), 3 * quarter - 2)).at) << text;
    EXPECT_EQ(TimeOfDigits(std::stold(Spelled("%Y%m%d%H", time))).value_or(RowTime()).at,
              At(absl::CivilHour(time)).at);
  }
}

TEST(TimeParserTest, KeepsZones) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  TimeParser parser(csv::kMonthFirst);
  proto::Calendar calendar;
  calendar.set_dates(true);
  for (int round = 0; round < kRounds; ++round) {
    const absl::Time time = absl::FromCivil(AnyTime(random), absl::UTCTimeZone());
    const int zone = (static_cast<int>(random() % 96) - 48) * 900;
    const auto spelled = [&](const char* format) {
      return absl::FormatTime(format, time, absl::FixedTimeZone(zone));
    };
    for (const char* format : {"%Y-%m-%dT%H:%M:%S%Ez", "%m/%d/%Y %H:%M:%S %z"}) {
      const RowTime read = parser.Parse(spelled(format)).value_or(RowTime());
      EXPECT_EQ(read.at, absl::ToUnixSeconds(time));
      EXPECT_EQ(TimeText(calendar, read), spelled("%Y-%m-%d %H:%M:%S%Ez"));
    }
  }
}

TEST(TimeParserTest, RefusesWhatIsNoTime) {
  TimeParser parser(csv::kMonthFirst);
  for (const char* text : {"", "Z", "2024-13", "2024-02-30", "2024Q5", "2024-W53", "2024-W00",
                           "13/01/2024", "10:30", "2024-01-01 10:00+25:00", "infinite-future"})
    EXPECT_FALSE(parser.Parse(text)) << text;
  for (const long double number : {2024.0L, 202413.0L, 20240230.0L, 1700000000.0L, 202401.5L})
    EXPECT_FALSE(TimeOfDigits(number)) << number;
}

// Each gives the time of a series' row from its number.
std::vector<std::function<CivilSecond(int)>> Schedules(CivilSecond start) {
  const CivilDay monday = absl::PrevWeekday(CivilDay(start), absl::Weekday::monday);
  const auto weekday = [=](int n) { return monday + n / 5 * 7 + n % 5; };
  return {[=](int n) { return start + 10 * n; },
          [=](int n) { return start + 3600 * n; },
          [=](int n) { return CivilDay(start) + n; },
          [=](int n) { return CivilDay(start) + 28 * n; },
          [=](int n) { return CivilDay(start) + 30 * n; },
          [=](int n) { return CivilMonth(start) + n; },
          [=](int n) { return CivilDay(CivilMonth(start) + n) + 14; },
          [=](int n) { return CivilDay(CivilMonth(start) + n) - 1; },
          [=](int n) { return CivilDay(CivilMonth(start) + 3 * n) - 1; },
          [=](int n) { return CivilMonth(start) + 12 * n; },
          weekday,
          [=](int n) { return absl::CivilHour(weekday(n / 7)) + 9 + n % 7; }};
}

TEST(CalendarTest, ContinuesEachScheduleAndFindsItsGaps) {
  constexpr int kHorizon = 30;
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 20; ++round) {
    for (int kind = 0; const auto& schedule : Schedules(AnyTime(random))) {
      SCOPED_TRACE(absl::StrCat("round ", round, ", schedule ", kind++));
      const int rows = 120 + static_cast<int>(random() % 50);
      std::vector<RowTime> times(rows);
      for (int n = 0; n < rows; ++n) times[n] = At(schedule(n));
      const proto::Calendar calendar =
          FitCalendar(times, std::array{Range{.end = rows}}, /*dates=*/true);
      const std::vector<RowTime> next = NextTimes(calendar, times, kHorizon);
      for (int n = 0; n < kHorizon; ++n) ASSERT_EQ(next[n].at, At(schedule(rows + n)).at);
      const bool daily_holidays = calendar.closed_weekdays() != 0 && !calendar.has_opens();
      const int gap = daily_holidays ? 4 : 2;
      for (int n = 0; n + 4 < rows; ++n) {
        ASSERT_TRUE(Follows(calendar, times[n], times[n + 1]));
        ASSERT_FALSE(Follows(calendar, times[n], times[n + gap]));
        ASSERT_EQ(Follows(calendar, times[n], times[n + 3]), daily_holidays);
      }
    }
  }
}

}  // namespace
}  // namespace podring

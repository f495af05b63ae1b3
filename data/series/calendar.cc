#include "data/series/calendar.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/time.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "common/text/counted.h"
#include "data/formats/table.h"

namespace podring {
namespace {

constexpr double kSecondsInAMonth = 365.2425 / 12 * kSecondsInADay;
constexpr uint32_t kAllWeekdays = 0x7f;
constexpr absl::CivilDay kUnixEpochDay(1970, 1, 1);

int64_t DayNumber(const RowTime& time) {
  return static_cast<int64_t>(std::floor(time.local() / kSecondsInADay));
}
absl::CivilDay DayOf(const RowTime& time) { return kUnixEpochDay + DayNumber(time); }
double TimeOfDay(const RowTime& time) {
  return static_cast<double>(time.local() - kSecondsInADay * static_cast<double>(DayNumber(time)));
}
uint32_t WeekdayBit(const RowTime& time) {
  return 1U << static_cast<int>(absl::GetWeekday(DayOf(time)));
}

template <typename T>
T LowerMedian(std::vector<T> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

bool IsNear(long double interval, double step) { return std::abs(interval - step) < step / 2; }

// 0 for a step of fixed length, such as 30 days or 4 weeks.
int MonthsInStep(std::span<const double> intervals, double step, bool keeps_day_of_month) {
  const double months = std::round(step / kSecondsInAMonth);
  if (months < 1 || std::abs(step - months * kSecondsInAMonth) > 3 * kSecondsInADay) return 0;
  const auto near = std::ranges::count_if(intervals, [&](double x) { return IsNear(x, step); });
  const auto equal = std::ranges::count_if(
      intervals, [&](double x) { return std::abs(x - step) < kSecondsInADay / 2; });
  return keeps_day_of_month || 10 * equal < 9 * near ? static_cast<int>(months) : 0;
}

// It takes a few weeks to tell a weekend from a gap, and a few days to tell a night from one.
void FitClosedTimes(std::span<const RowTime> times, proto::Calendar& calendar) {
  constexpr size_t kDaysForWeekends = 14;
  constexpr size_t kDaysForNights = 5;
  absl::flat_hash_set<int64_t> days;
  uint32_t closed = kAllWeekdays;
  double opens = kSecondsInADay;
  double closes = 0;
  for (const RowTime& time : times) {
    if (days.insert(DayNumber(time)).second) closed &= ~WeekdayBit(time);
    opens = std::min(opens, TimeOfDay(time));
    closes = std::max(closes, TimeOfDay(time));
  }
  if (days.size() >= kDaysForWeekends && std::popcount(closed) <= 3)
    calendar.set_closed_weekdays(closed);
  if (days.size() >= kDaysForNights && closes - opens + 1.5 * calendar.step() < kSecondsInADay) {
    calendar.set_opens(opens);
    calendar.set_closes(closes);
  }
}

RowTime OnOpenDay(const proto::Calendar& calendar, RowTime time) {
  for (int day = 0; day < 7 && (calendar.closed_weekdays() & WeekdayBit(time)) != 0; ++day)
    time.at += kSecondsInADay;
  return time;
}

RowTime AfterStep(const proto::Calendar& calendar, RowTime time) {
  const bool closes =
      calendar.has_opens() && TimeOfDay(time) + calendar.step() / 2 > calendar.closes();
  time.at += closes ? kSecondsInADay - TimeOfDay(time) + calendar.opens() : calendar.step();
  return calendar.closed_weekdays() == 0 ? time : OnOpenDay(calendar, time);
}

// The usual one of the last year's rows. 31 stands for the end of any month.
int DayOfMonth(std::span<const RowTime> history) {
  std::vector<int> days;
  for (const RowTime& time : history.last(std::min<size_t>(history.size(), 12))) {
    days.push_back((DayOf(time) + 1).day() == 1 ? 31 : DayOf(time).day());
  }
  return LowerMedian(std::move(days));
}

RowTime AfterMonths(RowTime time, int months, int day) {
  const absl::CivilMonth month = absl::CivilMonth(DayOf(time)) + months;
  const absl::CivilDay next =
      std::min(absl::CivilDay(month) + (day - 1), absl::CivilDay(month + 1) - 1);
  time.at += kSecondsInADay * static_cast<double>(next - DayOf(time));
  return time;
}

std::string ClockText(double seconds) {
  const auto minutes = static_cast<int>(seconds / 60);
  return absl::StrFormat("%02d:%02d", minutes / 60, minutes % 60);
}

}  // namespace

proto::Calendar FitCalendar(std::span<const RowTime> times, std::span<const Range> series,
                            bool dates) {
  std::vector<double> intervals;
  for (const Range rows : series) {
    for (int64_t row = rows.begin + 1; row < rows.end; ++row)
      intervals.push_back(static_cast<double>(times[row].at - times[row - 1].at));
  }
  proto::Calendar calendar;
  calendar.set_dates(dates);
  calendar.set_step(intervals.empty() ? 1 : LowerMedian(intervals));
  if (!dates || intervals.empty()) return calendar;
  const bool keeps_day = std::ranges::all_of(
      times, [&](const RowTime& time) { return DayOf(time).day() == DayOf(times[0]).day(); });
  calendar.set_months(MonthsInStep(intervals, calendar.step(), keeps_day));
  if (calendar.months() > 0) calendar.set_step(calendar.months() * kSecondsInAMonth);
  if (calendar.step() <= kSecondsInADay) FitClosedTimes(times, calendar);
  return calendar;
}

bool Follows(const proto::Calendar& calendar, const RowTime& time, const RowTime& next) {
  constexpr int kMostHolidays = 2;
  if (IsNear(next.at - time.at, calendar.step())) return true;
  if (calendar.closed_weekdays() == 0 && !calendar.has_opens()) return false;
  RowTime due = AfterStep(calendar, time);
  const bool may_rest = calendar.closed_weekdays() != 0 && DayNumber(due) != DayNumber(time);
  for (int holidays = 0; holidays <= (may_rest ? kMostHolidays : 0); ++holidays) {
    if (std::abs(next.local() - due.local()) < calendar.step() / 2) return true;
    due.at += kSecondsInADay;
    due = OnOpenDay(calendar, due);
  }
  return false;
}

std::vector<RowTime> NextTimes(const proto::Calendar& calendar, std::span<const RowTime> history,
                               int count) {
  const int day = calendar.months() > 0 ? DayOfMonth(history) : 0;
  std::vector<RowTime> times(count);
  for (RowTime last = history.back(); RowTime& time : times) {
    last = day > 0 ? AfterMonths(last, calendar.months(), day) : AfterStep(calendar, last);
    time = last;
  }
  return times;
}

std::string StepText(const proto::Calendar& calendar) {
  constexpr std::array kWeekdayNames = {"Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"};
  const double step = calendar.step();
  if (!calendar.dates()) return absl::StrCat(step);
  if (calendar.months() > 0) return Counted(calendar.months(), "month");
  std::string text = std::fmod(step, kSecondsInADay) == 0
                         ? Counted(std::llround(step / kSecondsInADay), "day")
                         : absl::FormatDuration(absl::Microseconds(std::llround(step * 1e6)));
  if (calendar.has_opens()) {
    absl::StrAppend(&text, ", from ", ClockText(calendar.opens()), " to ",
                    ClockText(calendar.closes()));
  }
  const char* lead = ", without ";
  for (size_t day = 0; day < kWeekdayNames.size(); ++day) {
    if (((calendar.closed_weekdays() >> day) & 1) == 0) continue;
    absl::StrAppend(&text, lead, kWeekdayNames.at(day));
    lead = ", ";
  }
  return text;
}

std::string TimeText(const proto::Calendar& calendar, const RowTime& time) {
  if (!calendar.dates())
    return absl::StrFormat("%.*Lg", time.at == std::floor(time.at) ? 19 : 13, time.at);
  const bool day = !time.zone && TimeOfDay(time) == 0 && calendar.step() >= kSecondsInADay;
  return absl::FormatTime(day         ? "%Y-%m-%d"
                          : time.zone ? "%Y-%m-%d %H:%M:%E*S%Ez"
                                      : "%Y-%m-%d %H:%M:%E*S",
                          absl::FromUnixMicros(std::llround(time.at * 1e6L)),
                          absl::FixedTimeZone(time.zone.value_or(0)));
}

}  // namespace podring

// Tells a series' regular steps from its gaps, and continues its times.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/range.h"
#include "proto/schema.pb.h"

namespace podring {

// A plain number, or seconds from 1970. A double would round a count of nanoseconds.
struct RowTime {
  long double at = 0;
  std::optional<int32_t> zone;  // In seconds east of UTC, if the file gives it.

  long double local() const { return at + zone.value_or(0); }
};

// The step is the median interval. Each of the `series` is a range of rising `times`.
proto::Calendar FitCalendar(std::span<const RowTime> times, std::span<const Range> series,
                            bool dates);

// Whether `next` is due after `time`, give or take half a step. That takes in months of any length
// and the days on which clocks change. If some weekdays are closed, two holidays may lie between.
bool Follows(const proto::Calendar& calendar, const RowTime& time, const RowTime& next);

// The times of the `count` rows after `history`, which is not empty. They keep its last zone.
std::vector<RowTime> NextTimes(const proto::Calendar& calendar, std::span<const RowTime> history,
                               int count);

// Such as "1 day, without Sat, Sun".
std::string StepText(const proto::Calendar& calendar);
// A date is as ISO 8601 has it, and without its time if that is midnight and the step whole days.
std::string TimeText(const proto::Calendar& calendar, const RowTime& time);

}  // namespace podring

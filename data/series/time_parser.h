// Reads the time of a series' row from text.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "data/formats/csv/text_values.h"
#include "data/series/calendar.h"

namespace podring {

// Takes a table's dates, and keeps their zones. It also takes periods, such as 2024-03, Mar 2024,
// 2024Q1 and 2024-W09, each of which stands for its first day.
class TimeParser {
 public:
  explicit TimeParser(std::string_view format);  // As csv::DateParser takes it.

  std::optional<RowTime> Parse(std::string_view cell);

 private:
  std::optional<double> ParseDays(std::string_view text);

  csv::DateParser dates_;
  bool were_periods_ = false;  // The last cell's kind is tried first.
};

// To 10 microseconds, since a count of days is no more exact. None outside the years 1 to 9999.
std::optional<RowTime> TimeOfDays(double days);

// Of a number such as 202403, 20240301 or 2024030118, from the years 1800 to 2199.
std::optional<RowTime> TimeOfDigits(long double number);

}  // namespace podring

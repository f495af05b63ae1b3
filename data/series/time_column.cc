#include "data/series/time_column.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "common/text/quoted.h"
#include "data/formats/csv/csv.h"
#include "data/series/time_zone.h"
#include "storage/uri.h"

namespace podring {
namespace {

constexpr std::string_view kNoTime = "the row has no time; give it one, or remove it";

proto::ColumnRule RuleForNumbers(proto::ColumnRule rule) {
  rule.set_type(proto::ColumnRule::NUMBER);
  rule.clear_separator();
  return rule;
}

}  // namespace

TimeColumn::TimeColumn(const Column& stored, const proto::ColumnRule& rule, std::string mention,
                       const proto::Windowing& windowing)
    : numbers_(stored, RuleForNumbers(rule), mention),
      mention_(std::move(mention)),
      has_format_(!rule.date_format().empty()),
      may_be_dates_(windowing.has_calendar() ? windowing.calendar().dates()
                                             : rule.type() != proto::ColumnRule::NUMBER) {
  const std::string& format = has_format_ ? rule.date_format() : windowing.date_format();
  if (!format.empty()) {
    readings_.push_back({.format = format});
    return;
  }
  readings_.push_back({.format = std::string(csv::kMonthFirst)});
  readings_.push_back({.format = std::string(csv::kDayFirst)});
}

absl::Status TimeColumn::Add(const RawBatch& batch, size_t column) {
  const RawColumn values = numbers_.Values(batch.columns[column]);
  if (values.size() == 0) return absl::OkStatus();
  if (values.type == RawColumn::Type::kDays) {
    dates_ = true;
    zone_ = batch.columns[column].zone;
    return AddStored(batch, values);
  }
  if (!dates_) dates_ = has_format_ || !csv::ParseStyledNumber(TextOfValue(values, 0), {});
  if (*dates_) return AddText(batch, values);
  ABSL_ASSIGN_OR_RETURN(const RawColumn numbers, numbers_.Numbers(batch, column));
  return AddStored(batch, numbers);
}

absl::Status TimeColumn::AddStored(const RawBatch& batch, const RawColumn& values) {
  for (int64_t row = 0; row < values.size(); ++row) {
    if (values.missing[row] != 0) return numbers_.Blame(batch, values, row, kNoTime);
    const std::optional<RowTime> time =
        values.type == RawColumn::Type::kDays ? TimeOfDays(values.reals[row])
        : values.type == RawColumn::Type::kInteger
            ? RowTime{.at = static_cast<long double>(values.integers[row])}
            : RowTime{.at = values.reals[row]};
    if (!time) return numbers_.Blame(batch, values, row, "the year is out of range; correct it");
    for (Reading& reading : readings_) reading.times.push_back(*time);
  }
  return absl::OkStatus();
}

absl::Status TimeColumn::AddText(const RawBatch& batch, const RawColumn& values) {
  for (int64_t row = 0; row < values.size(); ++row) {
    const std::string cell = TextOfValue(values, row);
    if (csv::IsMissingNumber(cell)) return numbers_.Blame(batch, values, row, kNoTime);
    for (auto reading = readings_.begin(); reading != readings_.end();) {
      const std::optional<RowTime> time = reading->parser.Parse(cell);
      if (time) reading->times.push_back(*time);
      reading = time ? reading + 1 : readings_.erase(reading);
    }
    if (readings_.empty()) {
      return numbers_.Blame(batch, values, row,
                            Quoted(cell.substr(0, 60)) +
                                " is not a time like the others; correct it, or give the column a "
                                "date_format in a --schema");
    }
    if (ambiguous_.empty() && readings_.front().times.back().at != readings_.back().times.back().at)
      ambiguous_ = cell;
  }
  return absl::OkStatus();
}

absl::StatusOr<ColumnTimes> TimeColumn::Finish(const std::string& uri) && {
  if (readings_.size() > 1 && !ambiguous_.empty()) {
    return storage::BadFile(
        uri, absl::StrCat(mention_, " has dates such as ", Quoted(ambiguous_),
                          ", and no row tells whether the day or the month comes first; give the "
                          "column a date_format in a --schema, such as \"",
                          csv::kDayFirst, "\""));
  }
  ColumnTimes column = {.times = std::move(readings_.front().times),
                        .dates = dates_.value_or(false),
                        .date_format = readings_.size() == 1 ? readings_.front().format : "",
                        .zone = zone_};
  if (const std::optional<absl::TimeZone> zone = FindTimeZone(zone_)) {
    for (RowTime& time : column.times) time = InZone(time, *zone, /*keeps_clock=*/false);
  }
  // All must have as many digits, or 202412 and 20241201 would be the same time.
  const auto spells_date = [&](const RowTime& time) {
    const long double ratio = time.at / column.times.front().at;
    return TimeOfDigits(time.at) && ratio > 0.5L && ratio < 2;
  };
  if (!column.dates && may_be_dates_ && std::ranges::all_of(column.times, spells_date)) {
    column.dates = true;
    for (RowTime& time : column.times) time = TimeOfDigits(time.at).value_or(time);
  }
  return column;
}

}  // namespace podring

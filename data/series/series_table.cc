#include "data/series/series_table.h"

#include <absl/container/flat_hash_map.h>
#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "common/text/quoted.h"
#include "data/formats/csv/csv.h"
#include "data/series/columns.h"
#include "data/series/time_column.h"
#include "storage/uri.h"

namespace podring {
namespace {

// Numbers come in their own order, and before any text.
auto IdOrder(const std::string& id) {
  int64_t number = 0;
  const bool text = !absl::SimpleAtoi(id, &number);
  return std::tuple(text, text ? 0 : number, std::string_view(id));
}

// In the small hours of a Sunday in autumn, north or south.
bool MayBeClockChange(const RowTime& time) {
  const absl::CivilHour hour = absl::CivilHour(1970) + static_cast<int64_t>(time.at / 3600);
  const int month = hour.month();
  return !time.zone && absl::GetWeekday(hour) == absl::Weekday::sunday && hour.hour() >= 1 &&
         hour.hour() <= 3 && (month == 4 || month == 10 || month == 11);
}

// Collects the rows in the files' order.
class SeriesReader {
 public:
  SeriesReader(const StoredSplit& split, const proto::DataSpec& spec,
               const proto::Windowing& windowing)
      : split_(split), spec_(spec), windowing_(windowing), finder_(split.description) {}

  absl::StatusOr<SeriesTable> Read(int64_t max_bytes) && {
    ABSL_RETURN_IF_ERROR(FindColumns());
    // Sorting holds the rows twice.
    const auto row_bytes =
        static_cast<int64_t>(2 * (features_.size() * sizeof(float) + sizeof(RowTime) + 8));
    const auto add = [&](const RawBatch& batch) {
      if ((std::ssize(series_of_row_) + batch.size) * row_bytes <= max_bytes) return Add(batch);
      return finder_.Fault(absl::StrCat("does not fit in the ", max_bytes >> 20,
                                        " MiB that an executor has for it, and series are not "
                                        "streamed; raise --executor-memory"));
    };
    for (int64_t piece = 0; piece < split_.source->pieces(); ++piece)
      ABSL_RETURN_IF_ERROR(split_.source->ScanRaw(piece, places_, add));
    if (series_of_row_.empty()) return finder_.Fault("is empty; give a table with some rows");
    ABSL_ASSIGN_OR_RETURN(const ColumnTimes times,
                          std::move(*time_).Finish(split_.description.uri));
    return Sorted(times);
  }

 private:
  absl::StatusOr<int> Take(const std::string& name, std::string_view need) {
    ABSL_ASSIGN_OR_RETURN(const int place, finder_.Find(name, need));
    const Column& column = finder_[place];
    if (column.kind == Column::Kind::kOther || column.list || !column.dims.empty()) {
      return finder_.Fault(absl::StrCat(finder_.Mention(place), ", which ", need,
                                        " needs, holds no single values; give it one in each row"));
    }
    if (std::ranges::count(places_, place) > 0) {
      return finder_.Fault(absl::StrCat(
          finder_.Mention(place), " has another use, so it cannot be ", need, "; name another"));
    }
    return places_.emplace_back(place);
  }

  // They are scanned in this order: the features, the time and any id.
  absl::Status FindColumns() {
    for (const proto::Windowing::Feature& feature : windowing_.features()) {
      ABSL_ASSIGN_OR_RETURN(const int place, Take(feature.rule().name(), "the model"));
      // Only what concerns a file's spelling may change after training.
      const proto::ColumnRule given = GivenRule(finder_, spec_, place);
      proto::ColumnRule rule = feature.rule();
      rule.mutable_map()->MergeFrom(given.map());
      if (given.has_fill()) rule.set_fill(given.fill());
      features_.emplace_back(finder_[place], std::move(rule), finder_.Mention(place));
    }
    ABSL_ASSIGN_OR_RETURN(const int time, Take(windowing_.time_column(), "--time-column"));
    time_.emplace(finder_[time], GivenRule(finder_, spec_, time), finder_.Mention(time),
                  windowing_);
    return has_ids() ? Take(windowing_.series_column(), "--series-column").status()
                     : absl::OkStatus();
  }

  bool has_ids() const { return !windowing_.series_column().empty(); }

  absl::Status Add(const RawBatch& batch) {
    const size_t width = features_.size();
    ABSL_RETURN_IF_ERROR(time_->Add(batch, width));
    const size_t first = values_.size();
    values_.resize(first + batch.size * width);
    for (size_t i = 0; i < width; ++i) {
      ABSL_ASSIGN_OR_RETURN(const RawColumn numbers, features_[i].Numbers(batch, i));
      const proto::ColumnRule& rule = features_[i].rule();
      const double fill = rule.has_fill() ? rule.fill() : std::numeric_limits<double>::quiet_NaN();
      for (int64_t row = 0; row < batch.size; ++row) {
        values_[first + row * width + i] =
            static_cast<float>(numbers.missing[row] != 0 ? fill : numbers.number(row));
      }
    }
    for (int64_t row = 0; row < batch.size; ++row) {
      std::string id = has_ids() ? TextOfValue(batch.columns.back(), row) : "";
      if (has_ids() && id.empty()) {
        return batch.blame(row, absl::StrCat(", ", finder_.Mention(places_.back()),
                                             ": the row has no series; give it one, or remove it"));
      }
      series_of_row_.push_back(numbers_.try_emplace(std::move(id), numbers_.size()).first->second);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<SeriesTable> Sorted(const ColumnTimes& column) const {
    SeriesTable table = {
        .uri = split_.description.uri,
        .dates = column.dates,
        .date_format = column.date_format,
        .zone = column.zone,
        .numbered = has_ids() && finder_[places_.back()].kind == Column::Kind::kNumber};
    for (const auto& [id, number] : numbers_) table.ids.push_back(id);
    std::ranges::sort(table.ids, {}, IdOrder);
    std::vector<size_t> ranks(table.ids.size());
    for (size_t rank = 0; rank < ranks.size(); ++rank) ranks[numbers_.at(table.ids[rank])] = rank;
    std::vector<int64_t> order(series_of_row_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t row) {
      return std::pair(ranks[series_of_row_[row]], column.times[row].at);
    });

    const auto width = std::ssize(features_);
    table.times.reserve(order.size());
    table.values.reserve(values_.size());
    for (int64_t place = 0; place < std::ssize(order); ++place) {
      const int64_t row = order[place];
      if (ranks[series_of_row_[row]] == table.series.size()) {
        table.series.push_back({.begin = place});
      } else if (column.times[row].at == table.times.back().at) {
        return Repeated(table);
      } else if (row < order[place - 1]) {
        table.was_unsorted = true;
      }
      table.series.back().end = place + 1;
      table.times.push_back(column.times[row]);
      table.values.insert(table.values.end(), values_.begin() + row * width,
                          values_.begin() + (row + 1) * width);
    }
    return table;
  }

  // The last row that the table has so far.
  absl::Status Repeated(const SeriesTable& table) const {
    proto::Calendar calendar;
    calendar.set_dates(table.dates);
    calendar.set_step(kSecondsInADay);
    const RowTime& time = table.times.back();
    const bool clocks = table.dates && table.series.back().size() > 1 && MayBeClockChange(time);
    return finder_.Fault(absl::StrCat(
        "has several rows for the time ", TimeText(calendar, time),
        has_ids() ? " in the series " + Quoted(table.ids[table.series.size() - 1]) : "",
        clocks ? ", as when daylight saving ends; write the times in UTC or with their offsets, or "
        : has_ids() ? "; "
                    : "; if it holds several series, name their id with --series-column, or else ",
        "merge the rows or remove all but one"));
  }

  const StoredSplit& split_;
  const proto::DataSpec& spec_;
  const proto::Windowing& windowing_;
  const ColumnFinder finder_;
  std::vector<int> places_;
  std::vector<ColumnReader> features_;
  std::optional<TimeColumn> time_;
  absl::flat_hash_map<std::string, size_t> numbers_;  // Of the series, as they first appear.
  std::vector<size_t> series_of_row_;
  std::vector<float> values_;
};

void DropUnlabelledEnds(const proto::Windowing& windowing, SeriesTable& table) {
  const auto has_label = [&](int64_t row) {
    return std::ranges::any_of(windowing.labels(), [&](int label) {
      return !std::isnan(table.values[row * windowing.features_size() + label]);
    });
  };
  for (Range& rows : table.series) {
    int64_t end = rows.end;
    while (end > rows.begin && !has_label(end - 1)) --end;
    if (end > rows.begin) rows.end = end;
  }
}

}  // namespace

absl::StatusOr<SeriesTable> ReadSeriesTable(const StoredSplit& split, const proto::DataSpec& spec,
                                            const proto::Windowing& windowing, int64_t max_bytes) {
  ABSL_ASSIGN_OR_RETURN(SeriesTable table, SeriesReader(split, spec, windowing).Read(max_bytes));
  DropUnlabelledEnds(windowing, table);
  if (!windowing.has_calendar() || windowing.calendar().dates() == table.dates) return table;
  return storage::BadFile(
      table.uri, absl::StrCat("has ", table.dates ? "dates" : "numbers", " as its times, but the ",
                              "training split had ", table.dates ? "numbers" : "dates",
                              "; write them as it did"));
}

}  // namespace podring

#include "data/series/load_series.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "common/text/counted.h"
#include "common/text/quoted.h"
#include "data/formats/name_list.h"
#include "data/joinable_crc.h"
#include "data/schema.h"
#include "data/series/columns.h"
#include "data/series/time_zone.h"
#include "data/series/windows.h"
#include "storage/uri.h"

namespace podring {
namespace {

size_t SeriesOfRow(const SeriesTable& table, int64_t row) {
  return std::ranges::upper_bound(table.series, row, {}, &Range::end) - table.series.begin();
}

std::string GapsText(const SeriesTable& table, const proto::Calendar& calendar,
                     const WindowStarts& found) {
  const std::string& id = table.ids[SeriesOfRow(table, found.first_gap)];
  return absl::StrCat(Counted(found.gaps, "gap"), " in time, the first from ",
                      TimeText(calendar, table.times[found.first_gap]), " to ",
                      TimeText(calendar, table.times[found.first_gap + 1]),
                      id.empty() ? "" : " in the series " + Quoted(id));
}

// One split's share of a table.
struct WindowedPart {
  std::string name;  // For messages.
  std::string fix;   // If its rows are too few.
  WindowStarts found;
  std::unique_ptr<Split>* destination = nullptr;
  proto::SplitChecksums* checksums = nullptr;
};

class SeriesLoader {
 public:
  SeriesLoader(const proto::DataSpec& spec, const LoadOptions& options)
      : spec_(spec), windowing_(spec.schema().windowing()), options_(options) {}

  absl::StatusOr<LoadedData> Load(const SeriesDataset& dataset) && {
    const ColumnFinder finder(dataset.first.description);
    NameAsStored(finder, windowing_);
    ABSL_ASSIGN_OR_RETURN(data_.schema, SchemaOfWindows(windowing_, spec_.schema(), labelled()));
    for (const proto::Field* field : FieldsOf(data_.schema))
      data_.types.push_back({.dims = {field->dims().begin(), field->dims().end()}});
    ABSL_RETURN_IF_ERROR(CheckSeriesLabels(finder, spec_, windowing_));
    if (spec_.test_only()) {
      ABSL_RETURN_IF_ERROR(AddWhole(dataset.first, "the data", data_.test, data_.test_checksums));
      return std::move(data_);
    }
    if (const std::vector<int> unused = UnusedColumns(finder, spec_, windowing_); !unused.empty())
      Note("left out, since windows take only columns of measured numbers: ", finder.List(unused));
    if (dataset.test.source != nullptr) {
      absl::Status status =
          AddWhole(dataset.test, "the test split", data_.test, data_.test_checksums);
      // A file that merely lies beside the training split must not keep that from being trained on.
      if (!status.ok() && (!spec_.test_uri().empty() || !absl::IsInvalidArgument(status)))
        return status;
      if (!status.ok()) Note("the test split is left out: ", status.message());
    }
    if (dataset.validation.source != nullptr) {
      ABSL_RETURN_IF_ERROR(AddWhole(dataset.validation, "the validation split", data_.validation,
                                    data_.validation_checksums));
    }
    ABSL_RETURN_IF_ERROR(AddTraining(dataset.first));
    return std::move(data_);
  }

 private:
  bool labelled() const { return spec_.labels() != proto::DataSpec::UNUSED; }
  int64_t needed_rows() const {
    return int64_t{windowing_.window()} + (labelled() ? windowing_.horizon() : 0);
  }

  void Note(const auto&... words) { data_.notes.push_back(absl::StrCat(words...)); }

  absl::StatusOr<SeriesTable> Read(const StoredSplit& split) const {
    return ReadSeriesTable(split, spec_, windowing_, options_.max_bytes - data_.held_bytes);
  }

  absl::Status AddWhole(const StoredSplit& stored, std::string name, std::unique_ptr<Split>& split,
                        proto::SplitChecksums& checksums) {
    ABSL_ASSIGN_OR_RETURN(SeriesTable table, Read(stored));
    WindowedPart part = {.name = std::move(name),
                         .fix = "give it more rows, such as those that come before it",
                         .found = labelled() ? FindWindows(table, windowing_, table.series)
                                             : FindLastWindows(table, windowing_),
                         .destination = &split,
                         .checksums = &checksums};
    return Add(std::move(table), {std::move(part)});
  }

  absl::Status AddTraining(const StoredSplit& stored) {
    ABSL_ASSIGN_OR_RETURN(SeriesTable table, Read(stored));
    Note(table.series.size(), " series of ", Counted(std::ssize(table.times), "row"),
         table.series.size() > 1 ? " in all" : "", ", with a step of ",
         StepText(windowing_.calendar()));
    if (windowing_.calendar().closed_weekdays() != 0)
      Note("up to two missing days in a row are taken for holidays, and not for gaps");
    const SeriesParts rows = HoldOutLatest(table, spec_.validation_split());
    std::vector<WindowedPart> parts = {{.name = "the training split",
                                        .fix = "lower --window or --horizon",
                                        .found = FindWindows(table, windowing_, rows.kept),
                                        .destination = &data_.train,
                                        .checksums = &data_.train_checksums}};
    if (spec_.validation_split() > 0) {
      parts.push_back({.name = "the validation split",
                       .fix = "raise --validation-split, or pass --validation-data",
                       .found = FindWindows(table, windowing_, rows.held_out),
                       .destination = &data_.validation,
                       .checksums = &data_.validation_checksums});
      Note("the validation split is the latest part of each series");
    }
    if (spec_.validation_split() > 0 && data_.test->size() == 0) {
      parts.push_back({.found = parts.back().found,
                       .destination = &data_.test,
                       .checksums = &data_.test_checksums});
      Note("there is no test split, so the validation split serves as one too");
    }
    return Add(std::move(table), std::move(parts));
  }

  absl::Status Add(SeriesTable table, std::vector<WindowedPart> parts) {
    for (const WindowedPart& part : parts) {
      if (part.found.rows.empty()) return NoWindow(table, part);
      if (!part.name.empty()) Explain(table, part);
    }
    if (table.was_unsorted) Note("the rows of ", table.uri, " are sorted by time");
    if (const int64_t missing = FillMissing(table, windowing_); missing > 0) {
      Note(table.uri, " has ", Counted(missing, "missing value"),
           "; within a window, each takes the last value before it");
    }
    for (const WindowedPart& part : parts) {
      if (part.destination == &data_.test && !spec_.test_only()) AddExamples(table, part.found);
    }
    const auto values = std::make_shared<const std::vector<float>>(std::move(table.values));
    data_.held_bytes += std::ssize(*values) * int64_t{sizeof(float)};
    JoinableCrc of_values;
    of_values.Add<float>(*values);
    for (WindowedPart& part : parts) {
      JoinableCrc sum = of_values;
      sum.Add<int64_t>(part.found.rows);
      sum.Add<int32_t>(std::span(windowing_.labels().data(), windowing_.labels_size()));
      part.checksums->set_values(sum.value);
      // A window's start, and its place in an epoch's order.
      data_.held_bytes += std::ssize(part.found.rows) * 2 * int64_t{sizeof(int64_t)};
      *part.destination =
          WindowSplit(values, std::move(part.found.rows), windowing_, labelled(), table.uri);
    }
    return absl::OkStatus();
  }

  absl::Status NoWindow(const SeriesTable& table, const WindowedPart& part) const {
    const WindowStarts& found = part.found;
    if (found.unlabelled > 0) {
      return storage::BadFile(
          table.uri, absl::StrCat("each window of ", part.name,
                                  " lacks a label in its horizon; fill the labels in, give them a "
                                  "fill in a --schema, or choose others with --label-column"));
    }
    const std::string cause = absl::StrCat(
        labelled() ? "a window and its horizon take " : "a forecast takes the last ", needed_rows(),
        " rows of a series, but ", part.name, " has at most ", found.longest);
    if (found.gaps == 0) return storage::BadFile(table.uri, absl::StrCat(cause, "; ", part.fix));
    const proto::Calendar& calendar = windowing_.calendar();
    return storage::BadFile(
        table.uri, absl::StrCat(cause, " at a step of ", StepText(calendar), ", with ",
                                GapsText(table, calendar, found),
                                "; give it a row for every step, even if its values are empty"));
  }

  void Explain(const SeriesTable& table, const WindowedPart& part) {
    const WindowStarts& found = part.found;
    if (found.gaps > 0) {
      Note(part.name, " has ", GapsText(table, windowing_.calendar(), found),
           "; no window crosses one");
    }
    if (found.unlabelled > 0) {
      Note(part.name, " leaves out ", Counted(found.unlabelled, "window"),
           " whose horizon lacks a label");
    }
    if (found.left_out.empty()) return;
    Note(part.name, " leaves out ", found.left_out.size(), " series without ",
         labelled() ? "" : "the last ", needed_rows(), " rows in unbroken steps: ",
         NameList(found.left_out, [&](int64_t series) { return table.ids[series]; }));
  }

  // They are spread over the split, and take the labels in turn.
  void AddExamples(const SeriesTable& table, const WindowStarts& found) {
    constexpr int64_t kExamples = 6;
    constexpr int64_t kMostRows = 2048;
    if (windowing_.horizon() > kMostRows) return;
    const int64_t windows = std::ssize(found.rows);
    for (int64_t i = 0; i < std::min(kExamples, windows * windowing_.labels_size()); ++i) {
      proto::WindowExample& example = data_.window_examples.emplace_back();
      example.set_sample((2 * i + 1) * windows / (2 * kExamples));
      example.set_label(static_cast<int>(i % windowing_.labels_size()));
      const int64_t start = found.rows[example.sample()];
      const int64_t end = start + needed_rows();
      example.set_series(table.ids[SeriesOfRow(table, start)]);
      for (int64_t row = std::max(start, end - 2 * kMostRows); row < end; ++row) {
        example.add_times(
            static_cast<double>(table.times[row].at + table.times[end - 1].zone.value_or(0)));
        example.add_values(
            table.values[row * windowing_.features_size() + windowing_.labels(example.label())]);
      }
    }
  }

  const proto::DataSpec& spec_;
  proto::Windowing windowing_;
  LoadOptions options_;
  LoadedData data_;
};

// As integers, if that is how all of them are spelled.
RawColumn NarrowedText(RawColumn text) {
  RawColumn integers = {.name = text.name, .type = RawColumn::Type::kInteger};
  for (int64_t i = 0; i < text.size(); ++i) {
    int64_t number = 0;
    if (!absl::SimpleAtoi(text.text(i), &number) || absl::StrCat(number) != text.text(i))
      return text;
    integers.AddInteger(number);
  }
  return integers;
}

RawColumn ColumnOfTimes(const proto::Windowing& windowing, std::span<const RowTime> times,
                        bool typed) {
  const bool dates = windowing.calendar().dates();
  RawColumn column = {.name = windowing.time_column()};
  for (const RowTime& time : times) column.AddText(TimeText(windowing.calendar(), time));
  column = NarrowedText(std::move(column));
  // A bare timestamp would lose its zone.
  const bool zoned =
      std::ranges::any_of(times, [](const RowTime& time) { return time.zone.has_value(); });
  if (!typed || zoned || column.type == RawColumn::Type::kInteger) return column;
  column = {.name = column.name, .type = dates ? RawColumn::Type::kDays : RawColumn::Type::kReal};
  for (const RowTime& time : times)
    column.AddReal(static_cast<double>(dates ? time.at / kSecondsInADay : time.at));
  return column;
}

}  // namespace

absl::StatusOr<LoadedData> LoadSeries(const SeriesDataset& dataset, const proto::DataSpec& spec,
                                      const LoadOptions& options) {
  return SeriesLoader(spec, options).Load(dataset);
}

absl::StatusOr<RawBatch> NextHorizons(const proto::DataSpec& spec, bool typed) {
  proto::Windowing windowing = spec.schema().windowing();
  ABSL_RETURN_IF_ERROR(SchemaOfWindows(windowing, {}, /*labelled=*/false).status());
  ABSL_ASSIGN_OR_RETURN(const SeriesDataset dataset, OpenSeries(spec));
  NameAsStored(ColumnFinder(dataset.first.description), windowing);
  ABSL_ASSIGN_OR_RETURN(
      const SeriesTable table,
      ReadSeriesTable(dataset.first, spec, windowing, std::numeric_limits<int64_t>::max()));
  // Days and opening hours follow the clock, also when that changes.
  const bool keeps_clock =
      windowing.calendar().step() >= kSecondsInADay || windowing.calendar().has_opens();
  const std::optional<absl::TimeZone> zone = FindTimeZone(table.zone);
  if (keeps_clock && !zone && !table.zone.empty()) {
    return storage::BadFile(
        table.uri,
        absl::StrCat(
            "has the time zone ", Quoted(table.zone),
            ", whose rules are not installed; install tzdata, or save the times without a zone"));
  }
  RawColumn ids = {.name = windowing.series_column()};
  std::vector<RowTime> times;
  for (const int64_t start : FindLastWindows(table, windowing).rows) {
    const size_t series = SeriesOfRow(table, start);
    const Range rows = table.series[series];
    for (const RowTime& time :
         NextTimes(windowing.calendar(), std::span(table.times).subspan(rows.begin, rows.size()),
                   windowing.horizon())) {
      ids.AddText(table.ids[series]);
      times.push_back(zone ? InZone(time, *zone, keeps_clock) : time);
    }
  }
  RawBatch batch = {.size = std::ssize(times)};
  if (!ids.name.empty())
    batch.columns.push_back(table.numbered ? NarrowedText(std::move(ids)) : std::move(ids));
  batch.columns.push_back(ColumnOfTimes(windowing, times, typed));
  return batch;
}

}  // namespace podring

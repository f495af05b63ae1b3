#include "data/series/series_dataset.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <string>

#include "common/text/quoted.h"
#include "data/series/columns.h"
#include "data/series/windows.h"
#include "storage/uri.h"

namespace podring {
namespace {

// Any column may be read, and none is set aside as a label.
proto::DataSpec SpecOfAllColumns(proto::DataSpec spec) {
  // A rule's name helps to find the header.
  const proto::Windowing& windowing =
      spec.schema().has_windowing() ? spec.schema().windowing() : spec.windowing();
  std::vector<std::string> names = absl::StrSplit(spec.label_column(), ',', absl::SkipEmpty());
  names.push_back(windowing.time_column());
  for (const proto::Windowing::Feature& feature : windowing.features())
    names.push_back(feature.rule().name());
  for (const std::string& name : names) spec.add_rules()->set_name(name);
  spec.set_label_column(kNoLabelColumn);
  spec.clear_schema();
  return spec;
}

// Returns whether the training rows have any value of it.
bool Measure(const SeriesTable& table, std::span<const Range> parts, int index,
             proto::Windowing& windowing) {
  double count = 0;
  double mean = 0;
  double squares = 0;
  for (const Range rows : parts) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const double value = table.values[row * windowing.features_size() + index];
      if (std::isnan(value)) continue;
      const double distance = value - mean;
      mean += distance / ++count;
      squares += distance * (value - mean);
    }
  }
  const double deviation = count > 0 ? std::sqrt(squares / count) : 0;
  windowing.mutable_features(index)->set_mean(mean);
  windowing.mutable_features(index)->set_deviation(deviation > 1e-30 ? deviation : 1);
  return count > 0;
}

}  // namespace

absl::StatusOr<SeriesDataset> OpenSeries(const proto::DataSpec& spec) {
  SeriesDataset dataset;
  proto::DataSpec all = SpecOfAllColumns(spec);
  const std::string& named = spec.validation_uri();
  const bool any_will_do = named.empty() && spec.validation_split() == 0 && !spec.test_only();
  ABSL_ASSIGN_OR_RETURN(dataset.first, OpenStored(all, dataset.files, &dataset.test,
                                                  any_will_do ? &dataset.validation : nullptr));
  if (named.empty() || named == kNoSplit || spec.test_only()) return dataset;
  all.set_uri(spec.validation_uri());
  all.clear_test_uri();
  all.set_test_only(true);
  ABSL_ASSIGN_OR_RETURN(dataset.validation, OpenStored(all, dataset.files));
  return dataset;
}

absl::StatusOr<proto::TableCensus> SurveySeries(const proto::DataSpec& spec) {
  std::vector<storage::Entry> files;
  ABSL_ASSIGN_OR_RETURN(const StoredSplit split, OpenStored(SpecOfAllColumns(spec), files));
  proto::TableCensus census;
  proto::Windowing& windowing = *census.mutable_windowing();
  ABSL_ASSIGN_OR_RETURN(windowing, ChooseSeriesColumns(ColumnFinder(split.description), spec));
  ABSL_ASSIGN_OR_RETURN(
      const SeriesTable table,
      ReadSeriesTable(split, spec, windowing, std::numeric_limits<int64_t>::max()));
  const std::vector<Range> kept = HoldOutLatest(table, spec.validation_split()).kept;
  std::vector<int> empty;  // From the last feature to the first.
  for (int i = windowing.features_size() - 1; i >= 0; --i) {
    if (Measure(table, kept, i, windowing)) continue;
    empty.push_back(i);
    auto& labels = *windowing.mutable_labels();
    const auto label = std::ranges::find(labels, i);
    if (label == labels.end()) continue;
    if (!spec.label_column().empty() || labels.size() == 1) {
      return storage::BadFile(
          table.uri, absl::StrCat("column ", Quoted(windowing.features(i).rule().name()),
                                  " is empty in all training rows; choose another --label-column"));
    }
    labels.erase(label);
  }
  *windowing.mutable_calendar() = FitCalendar(table.times, table.series, table.dates);
  windowing.set_date_format(table.date_format);
  census.set_windows(std::ssize(FindWindows(table, windowing, kept).rows));
  for (const int feature : empty) {
    windowing.mutable_features()->DeleteSubrange(feature, 1);
    for (int& label : *windowing.mutable_labels()) label -= label > feature ? 1 : 0;
  }
  return census;
}

absl::StatusOr<proto::Schema> SchemaOfWindows(const proto::Windowing& windowing,
                                              const proto::Schema& wanted, bool labelled) {
  const int64_t width = windowing.features_size();
  const auto is_feature = [&](int label) { return label >= 0 && label < width; };
  if (windowing.window() < 1 || windowing.horizon() < 1 || windowing.labels().empty() ||
      !std::ranges::all_of(windowing.labels(), is_feature) ||
      !std::isnormal(windowing.calendar().step())) {
    return absl::InvalidArgumentError("the model's windows are damaged; copy its file again");
  }
  if (width * std::max(windowing.window(), windowing.horizon()) > kMaxFeatures) {
    return absl::InvalidArgumentError(
        absl::StrCat("windows of ", width, " columns are past the limit of ", kMaxFeatures,
                     " values in a sample; lower --window and --horizon, or use fewer columns"));
  }
  proto::Schema schema;
  *schema.mutable_windowing() = windowing;
  proto::Field& input = *schema.add_inputs();
  input.set_name(wanted.inputs().empty() ? "input" : wanted.inputs(0).name());
  input.add_dims(windowing.window());
  input.add_dims(width);
  for (const proto::Windowing::Feature& feature : windowing.features())
    input.add_columns(feature.rule().name());
  if (!labelled) return schema;
  proto::Field& label = *schema.add_labels();
  label.add_dims(windowing.horizon());
  label.add_dims(windowing.labels_size());
  for (const int feature : windowing.labels()) label.add_columns(input.columns(feature));
  label.set_name(label.columns_size() == 1 ? label.columns(0) : "label");
  return schema;
}

}  // namespace podring

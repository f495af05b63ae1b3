#include "data/series/columns.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <utf8_validity.h>

#include <algorithm>

#include "data/formats/label_names.h"
#include "data/formats/name_list.h"

namespace podring {
namespace {

bool NamesColumn(const ColumnFinder& finder, const std::string& name, int column) {
  return !name.empty() && finder.Find(name, "--schema").value_or(-1) == column;
}

bool IsIgnored(const ColumnFinder& finder, const proto::DataSpec& spec, int column) {
  return GivenRule(finder, spec, column).type() == proto::ColumnRule::IGNORE ||
         std::ranges::any_of(spec.ignore_columns(), [&](const std::string& name) {
           return NamesColumn(finder, name, column);
         });
}

bool HoldsNumbers(const Column& column, const proto::ColumnRule& rule) {
  if (column.list || !column.dims.empty() || column.kind == Column::Kind::kOther) return false;
  return rule.type() == proto::ColumnRule::AUTO ? column.kind == Column::Kind::kNumber
                                                : rule.type() == proto::ColumnRule::NUMBER;
}

absl::Status CheckNamesExist(const ColumnFinder& finder, const proto::DataSpec& spec) {
  for (const std::string& name : spec.ignore_columns())
    ABSL_RETURN_IF_ERROR(finder.Find(name, "--ignore-columns").status());
  for (const proto::ColumnRule& rule : spec.rules())
    ABSL_RETURN_IF_ERROR(finder.Find(rule.name(), "--schema or --categorical").status());
  return absl::OkStatus();
}

}  // namespace

void NameAsStored(const ColumnFinder& finder, proto::Windowing& windowing) {
  for (std::string* name : {windowing.mutable_time_column(), windowing.mutable_series_column()}) {
    const absl::StatusOr<int> column = finder.Find(*name, "--time-column");
    if (!name->empty() && column.ok() && utf8_range::IsStructurallyValid(finder[*column].name))
      *name = finder.NameOf(*column);
  }
}

proto::ColumnRule GivenRule(const ColumnFinder& finder, const proto::DataSpec& spec, int column) {
  proto::ColumnRule merged;
  for (const proto::ColumnRule& rule : spec.rules()) {
    if (NamesColumn(finder, rule.name(), column)) merged.MergeFrom(rule);
  }
  return merged;
}

absl::StatusOr<proto::Windowing> ChooseSeriesColumns(const ColumnFinder& finder,
                                                     const proto::DataSpec& spec) {
  ABSL_RETURN_IF_ERROR(CheckNamesExist(finder, spec));
  proto::Windowing windowing = spec.windowing();
  ABSL_ASSIGN_OR_RETURN(const int time, finder.Find(windowing.time_column(), "--time-column"));
  int series = -1;
  if (!windowing.series_column().empty()) {
    ABSL_ASSIGN_OR_RETURN(series, finder.Find(windowing.series_column(), "--series-column"));
  }
  if (series == time)
    return finder.Fault("--time-column and --series-column are the same column; name two");
  std::vector<int> labels;
  if (!spec.label_column().empty()) {
    ABSL_ASSIGN_OR_RETURN(labels, finder.FindAll(spec.label_column(), "--label-column"));
  }
  for (int column = 0; column < finder.size(); ++column) {
    if (!utf8_range::IsStructurallyValid(finder[column].name))
      return finder.Fault("has a header that is not UTF-8; save it as UTF-8");
  }
  NameAsStored(finder, windowing);

  std::vector<int> features;
  for (const int column : finder.All()) {
    proto::ColumnRule rule = GivenRule(finder, spec, column);
    const bool numbers_rows =
        IsNamed(finder[column].name, {"id", "index"}) && std::ranges::count(labels, column) == 0;
    if (column == time || column == series || numbers_rows || IsIgnored(finder, spec, column) ||
        !HoldsNumbers(finder[column], rule))
      continue;
    features.push_back(column);
    rule.set_name(finder.NameOf(column));
    rule.set_type(proto::ColumnRule::NUMBER);
    rule.clear_separator();
    *windowing.add_features()->mutable_rule() = std::move(rule);
  }
  for (const int label : labels.empty() ? features : labels) {
    const auto feature = std::ranges::find(features, label);
    if (feature == features.end()) {
      return finder.Fault(
          absl::StrCat(finder.Mention(label),
                       label == time || label == series ? " orders the rows"
                       : IsIgnored(finder, spec, label) ? " is ignored"
                                                        : " does not hold numbers",
                       ", so it cannot be forecast; choose another --label-column"));
    }
    windowing.add_labels(static_cast<int>(feature - features.begin()));
  }
  if (features.empty())
    return finder.Fault("has no column of numbers beside its times; add one to forecast");
  return windowing;
}

absl::Status CheckSeriesLabels(const ColumnFinder& finder, const proto::DataSpec& spec,
                               const proto::Windowing& windowing) {
  if (spec.label_column().empty()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> given,
                        finder.FindAll(spec.label_column(), "--label-column"));
  const std::vector<int> own(windowing.labels().begin(), windowing.labels().end());
  const auto name = [&](int label) { return windowing.features(label).rule().name(); };
  const auto same = [&](int label, int column) { return NamesColumn(finder, name(label), column); };
  if (std::ranges::equal(own, given, same)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the model forecasts ", NameList(own, name), "; leave --label-column out"));
}

std::vector<int> UnusedColumns(const ColumnFinder& finder, const proto::DataSpec& spec,
                               const proto::Windowing& windowing) {
  std::vector<int> unused = finder.All();
  const auto use = [&](const std::string& name) {
    std::erase(unused, finder.Find(name, "the model").value_or(-1));
  };
  use(windowing.time_column());
  use(windowing.series_column());
  for (const proto::Windowing::Feature& feature : windowing.features()) use(feature.rule().name());
  std::erase_if(unused, [&](int column) { return IsIgnored(finder, spec, column); });
  return unused;
}

}  // namespace podring

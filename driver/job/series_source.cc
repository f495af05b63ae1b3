#include "driver/job/series_source.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <utility>
#include <vector>

#include "common/text/flag_checks.h"
#include "data/series/series_dataset.h"
#include "driver/job/tabular_source.h"
#include "models/graph/calls.h"
#include "models/zoo/tcn.h"
#include "storage/uri.h"

namespace podring {
namespace {

constexpr int kMaxWindowRows = 1 << 20;

// Flat values keep their order, so they fit too.
bool HasRowsOf(std::vector<int64_t> dims, int64_t rows, int64_t columns) {
  std::erase(dims, 1);
  return CountOf(dims) == rows * columns &&
         (dims.size() <= 1 || dims == std::vector{rows, columns});
}

absl::Status CheckAgrees(std::string_view flag, int given, int own, const std::string& model) {
  if (given == 0 || given == own) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(model, " was made for ", flag, " ", own, ", not ", given, "; leave it out"));
}

}  // namespace

absl::Status AddWindowFlags(const DataOptions& options, proto::DataSpec& spec) {
  if (options.time_column.empty() && options.series_column.empty() && !options.window &&
      !options.horizon)
    return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(CheckUtf8("--time-column", options.time_column));
  ABSL_RETURN_IF_ERROR(CheckUtf8("--series-column", options.series_column));
  ABSL_RETURN_IF_ERROR(CheckRange("--window", options.window.value_or(1), 1, kMaxWindowRows));
  ABSL_RETURN_IF_ERROR(CheckRange("--horizon", options.horizon.value_or(1), 1, kMaxWindowRows));
  proto::Windowing& windowing = *spec.mutable_windowing();
  windowing.set_time_column(options.time_column);
  windowing.set_series_column(options.series_column);
  windowing.set_window(options.window.value_or(0));
  windowing.set_horizon(options.horizon.value_or(0));
  return absl::OkStatus();
}

absl::StatusOr<proto::TableCensus> SurveyWindows(const TableSurveyor& surveyor,
                                                 const proto::DataSpec& data) {
  const proto::Windowing& given = data.windowing();
  const std::string_view missing = given.time_column().empty() ? "--time-column"
                                   : given.window() == 0       ? "--window"
                                   : given.horizon() == 0      ? "--horizon"
                                   : data.uri().empty()        ? "--data"
                                                               : "";
  if (!missing.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        missing, " is missing; a forecast needs --data, --time-column, --window and --horizon"));
  }
  ABSL_ASSIGN_OR_RETURN(proto::TableCensus census, surveyor.Survey(data, proto::SurveyTable::OWN));
  if (!census.has_windowing()) {
    return storage::BadFile(data.uri(),
                            "cannot be read from here, and the model needs its columns; use a copy "
                            "that can");
  }
  ABSL_RETURN_IF_ERROR(SchemaOfWindows(census.windowing(), {}, /*labelled=*/true).status());
  return census;
}

absl::StatusOr<proto::Catalog> CatalogOfWindows(const proto::Windowing& windowing) {
  ABSL_ASSIGN_OR_RETURN(const proto::Schema schema,
                        SchemaOfWindows(windowing, {}, /*labelled=*/true));
  proto::Catalog catalog;
  *catalog.mutable_features()->mutable_field() = schema.inputs(0);
  *catalog.add_labels()->mutable_field() = schema.labels(0);
  return catalog;
}

void RememberWindows(const proto::Windowing& windowing, proto::SavedModel& saved) {
  *saved.mutable_schema()->mutable_windowing() = windowing;
  if (saved.recipe().has_loss() || saved.graph().has_scoring()) return;
  saved.mutable_recipe()->mutable_loss()->set_kind(proto::LossSpec::MSE);
  saved.mutable_recipe()->mutable_loss()->set_target(proto::LossSpec::NUMBERS);
}

absl::StatusOr<ModelSource> TcnSource(const proto::TableCensus& census, FitOptions& options) {
  if (!options.init_weights.empty()) {
    return absl::InvalidArgumentError(
        "tcn takes its sizes from the table, and so no --init-weights; pass the output folder as "
        "--model");
  }
  if (options.loss.kind.value_or(LossOptions::Kind::kMse) != LossOptions::Kind::kMse)
    return absl::InvalidArgumentError("tcn forecasts numbers under mse; leave --loss out");
  ABSL_ASSIGN_OR_RETURN(const Model model, TcnModel(census.windowing()));
  ModelSource source = SizedSource(kTcn, model, TcnWeights(model, options.seed.value_or(0)),
                                   TcnRecipeFor(census.windows()), options);
  source.saved.mutable_schema()->add_inputs()->set_name("input");
  RememberWindows(census.windowing(), source.saved);
  return source;
}

absl::Status RequestWindows(const ModelSource& source, proto::DataSpec& data) {
  constexpr std::string_view kOthers = "data without --window";
  proto::Windowing& own = *data.mutable_schema()->mutable_windowing();
  const proto::Windowing& given = data.windowing();
  ABSL_RETURN_IF_ERROR(CheckApplies("--shape", !data.shape().empty(), false, kOthers));
  ABSL_RETURN_IF_ERROR(CheckAgrees("--window", given.window(), own.window(), source.name));
  ABSL_RETURN_IF_ERROR(CheckAgrees("--horizon", given.horizon(), own.horizon(), source.name));
  if (data.labels() != proto::DataSpec::NUMBERS && !data.test_only()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the target of a window is its horizon, ", own.horizon(), "x",
                     own.labels_size(), " numbers, but the loss of ", source.name,
                     " takes another; give the model that many outputs and a loss such as mse"));
  }
  if (!given.time_column().empty()) own.set_time_column(given.time_column());
  if (!given.series_column().empty()) own.set_series_column(given.series_column());
  return absl::OkStatus();
}

absl::Status CheckFitsWindows(const std::string& name, const Model& model,
                              const proto::Windowing& windowing,
                              const proto::TrainingSpec& training) {
  const proto::Augmentation& augmentation = training.augmentation();
  ABSL_RETURN_IF_ERROR(
      CheckApplies("--crop, --flip or --erase", augmentation.ByteSizeLong() > 0, false, "images"));
  const proto::Graph& graph = model.graph();
  if (graph.inputs_size() != 1 || graph.inputs(0).dtype() != kFloat32 ||
      !HasRowsOf(DimsOfSample(graph.inputs(0)), windowing.window(), windowing.features_size())) {
    return absl::InvalidArgumentError(absl::StrCat(
        name, " does not take a window, which is one tensor of ", windowing.window(), "x",
        windowing.features_size(), " floats; give its forward [batch, window, features]"));
  }
  // A loss of the model's own may read any output, such as quantiles.
  const std::vector<int64_t> dims = PredictionDims(graph);
  const int64_t labels = windowing.labels_size();
  if (HasRowsOf(dims, windowing.horizon(), labels) ||
      (graph.has_scoring() && CountOf(dims) != windowing.horizon() * labels))
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      name, " gives ", DimsText(dims), " values for a window, but its target is ",
      windowing.horizon(), "x", labels,
      "; have its forward return [batch, horizon, labels], or change --horizon or --label-column"));
}

}  // namespace podring

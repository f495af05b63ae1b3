#include "driver/live/messages.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include <algorithm>
#include <utility>

#include "common/os/spool.h"
#include "common/text/quoted.h"
#include "models/metrics/scoring.h"

namespace podring::live {
namespace {

template <typename Value>
std::optional<Value> If(bool given, Value value) {
  return given ? std::optional(value) : std::nullopt;
}

template <typename Repeated>
auto Listed(const Repeated& values) {
  return std::vector<typename Repeated::value_type>(values.begin(), values.end());
}

absl::StatusOr<CheckpointOptions> CheckpointsOf(const api::Fit& call) {
  const api::Training& given = call.training();
  const bool provisional = given.checkpoint_dir().empty();
  CheckpointOptions options = {
      .dir = provisional ? call.provisional_checkpoints() : given.checkpoint_dir(),
      .every_steps = If(given.has_checkpoint_steps(), given.checkpoint_steps()),
      .keep = given.has_checkpoint_keep() ? given.checkpoint_keep() : If(provisional, 1)};
  if (given.checkpoint_time().empty()) return options;
  absl::Duration time;
  if (!absl::ParseDuration(given.checkpoint_time(), &time)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--checkpoint-every needs a number of steps, or a time such as 30s or 10m, not ",
        Quoted(given.checkpoint_time())));
  }
  options.every = absl::ToChronoMilliseconds(time);
  return options;
}

}  // namespace

DataOptions ReadingOf(const api::Data& data) {
  using Order = DataOptions::ClassOrder;
  DataOptions reading = {
      .validation_split = data.validation_split(),
      .label_column = data.label_column(),
      .shape = data.shape(),
      .validation_data = data.validation_data(),
      .class_order =
          If(data.class_order() != proto::DataSpec::AUTO,
             data.class_order() == proto::DataSpec::TEXT ? Order::kText : Order::kNumber),
      .ignore_columns = Listed(data.ignore_columns()),
      .categorical = Listed(data.categorical()),
      .schema = data.schema(),
      .validation_last = data.validation_last(),
      .time_column = data.time_column(),
      .series_column = data.series_column(),
      .window = If(data.has_window(), data.window()),
      .horizon = If(data.has_horizon(), data.horizon()),
      .resize = data.resize(),
      .center_crop = data.center_crop(),
      .image_folder = data.image_folder()};
  for (const api::Data::Input& input : data.inputs())
    reading.inputs.emplace_back(input.name(), Listed(input.columns()));
  return reading;
}

LossOptions LossOf(const api::Data& data) {
  return {.target = If(data.has_target(), static_cast<LossOptions::Target>(data.target()))};
}

std::optional<NormalizationOptions> NormalizationOf(const api::Data& data) {
  const proto::Normalization& given = data.normalize();
  return If(data.has_normalize(),
            NormalizationOptions{.kind = static_cast<NormalizationOptions::Kind>(given.kind()),
                                 .mean = Listed(given.mean()),
                                 .std = Listed(given.std())});
}

absl::StatusOr<FitOptions> OptionsOf(const api::Fit& call) {
  const api::Training& given = call.training();
  ABSL_ASSIGN_OR_RETURN(CheckpointOptions checkpoints, CheckpointsOf(call));
  return FitOptions{
      .data = call.data().uri(),
      .reading = ReadingOf(call.data()),
      .epochs = given.epochs(),
      .max_steps = If(given.has_max_steps(), given.max_steps()),
      .batch_size = given.batch_size(),
      .shuffle = given.shuffle(),
      .drop_last = given.drop_last(),
      .seed = given.seed(),
      .replicas = If(given.has_replicas(), given.replicas()),
      .engine = static_cast<FitOptions::Engine>(given.engine()),
      .loss = LossOf(call.data()),
      .schedule = {.kind = If(given.has_schedule(),
                              static_cast<ScheduleOptions::Kind>(given.schedule())),
                   .step_epochs = If(given.has_step_epochs(), given.step_epochs()),
                   .gamma = If(given.has_gamma(), given.gamma()),
                   .warmup_epochs = given.warmup_epochs(),
                   .plateau_patience = If(given.has_plateau_patience(), given.plateau_patience()),
                   .min_lr = If(given.has_min_lr(), given.min_lr())},
      .clip_norm = If(given.has_clip_norm(), given.clip_norm()),
      .normalization = NormalizationOf(call.data()),
      .augmentation = {.crop = given.crop(),
                       .flip = given.flip(),
                       .erase = given.erase(),
                       .random_resized_crop = given.random_resized_crop(),
                       .min_crop_area = If(given.has_min_crop_area(), given.min_crop_area()),
                       .color_jitter = Listed(given.color_jitter())},
      .selection = {.keep_best = given.keep_best(),
                    .patience = If(given.has_patience(), given.patience()),
                    .monitor = If(given.has_monitor(), static_cast<Metric>(given.monitor()))},
      .checkpoints = std::move(checkpoints),
      .precision = static_cast<FitOptions::Precision>(given.precision()),
      .wire_precision = static_cast<FitOptions::Precision>(given.wire_precision()),
      .freeze = Listed(given.freeze())};
}

absl::StatusOr<proto::SavedModel> ModelOf(const api::Model& call, proto::SavedModel graph) {
  ABSL_ASSIGN_OR_RETURN(const absl::Cord weights, MapFile(call.weights()));
  graph.set_weights(weights);
  if (call.recipe().has_normalization()) graph.mutable_recipe()->clear_normalization();
  graph.mutable_recipe()->MergeFrom(call.recipe());

  // The import has found which inputs the model reads, and which of them hold ids.
  const proto::Schema found = std::exchange(*graph.mutable_schema(), call.schema());
  graph.mutable_schema()->clear_inputs();
  const auto& given = call.schema().inputs();
  for (const proto::Field& input : found.inputs()) {
    const auto known = std::ranges::find(given, input.name(), &proto::Field::name);
    proto::Field& field = *graph.mutable_schema()->add_inputs() =
        known == given.end() ? input : *known;
    if (field.columns().empty()) *field.mutable_columns() = input.columns();
    if (input.type() == proto::Field::IDS_AMONG_REALS) field.set_type(input.type());
  }
  return graph;
}

std::vector<int> MetricsOf(const api::Metrics& call, const proto::LossSpec& loss,
                           const proto::Graph& graph) {
  std::vector<int> kinds = Listed(call.required());
  for (const int kind : call.wanted()) {
    if (MetricsFor(ScoringOf(loss, graph), {&kind, 1}).ok()) kinds.push_back(kind);
  }
  return kinds;
}

api::Scores MessageOf(const Validation& scores) {
  api::Scores message;
  message.set_samples(scores.samples);
  message.set_loss(scores.loss);
  message.set_accuracy(scores.accuracy);
  message.mutable_metrics()->insert(scores.metrics.begin(), scores.metrics.end());
  return message;
}

api::Progress MessageOf(const Progress& progress) {
  api::Progress message;
  message.set_step(progress.step);
  message.set_total_steps(progress.total_steps);
  message.set_epoch(progress.epoch);
  message.set_total_epochs(progress.total_epochs);
  message.set_epoch_ended(progress.epoch_ended);
  message.set_samples(progress.samples);
  message.set_seconds(progress.seconds);
  message.set_recent_loss(progress.recent_loss);
  message.set_recent_accuracy(progress.recent_accuracy);
  message.set_epoch_loss(progress.epoch_loss);
  message.set_epoch_accuracy(progress.epoch_accuracy);
  message.set_learning_rate(progress.learning_rate);
  if (progress.validation.samples > 0)
    *message.mutable_validation() = MessageOf(progress.validation);
  return message;
}

}  // namespace podring::live

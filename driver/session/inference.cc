#include "driver/session/inference.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "common/text/flag_checks.h"
#include "data/transforms/label_maps.h"
#include "driver/job/job_spec.h"
#include "driver/job/loss_spec.h"
#include "driver/job/requested_fields.h"
#include "driver/session/forecasts.h"
#include "driver/session/scores.h"
#include "models/graph/calls.h"
#include "models/graph/pass_size.h"

namespace podring {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int kInferenceBatchSize = 128;
// Bounds the memory of the driver and the size of a message.
constexpr int64_t kFloatsInARun = 8 << 20;
constexpr int64_t kPixelsInARun = kFloatsInARun * sizeof(float);

absl::StatusOr<proto::DataSpec> TestSplitOf(const EvaluateOptions& options,
                                            proto::DataSpec::Labels labels) {
  ABSL_RETURN_IF_ERROR(CheckApplies("--validation-data", !options.reading.validation_data.empty(),
                                    /*applies=*/false, "training"));
  ABSL_ASSIGN_OR_RETURN(proto::DataSpec spec,
                        MakeDataSpec("--data", options.data, options.reading, labels));
  // A schema file's label need not be there.
  if (labels == proto::DataSpec::UNUSED) spec.set_label_column(options.reading.label_column);
  // Samples that are held out come from the training split.
  spec.set_test_only(spec.validation_split() == 0);
  return spec;
}

// Has the executors hold its weights.
proto::Evaluate ModelToRun(Coordinator& coordinator, const ReadyModel& model,
                           const BoundModel& bound, const Task& task) {
  coordinator.HoldWeights(bound.weights.state);
  proto::Evaluate command;
  *command.mutable_graph() = bound.model.graph();
  *command.mutable_training() = task.training;
  // Not the task's replicas, which follow the executors.
  command.set_slices(model.training.replicas());
  return command;
}

absl::StatusOr<proto::DataInfo> LoadDataFor(Coordinator& coordinator, const ReadyModel& model,
                                            const Task& task) {
  // A job's test is of the dataset that it read, even if the files have changed during training.
  const bool trained_on = task.data.SerializeAsString() == model.data.SerializeAsString();
  return coordinator.LoadData(task.data, task.training.normalization(), {.as_kept = trained_on});
}

// Training has already said all this of its own data.
void LogOnce(const ReadyModel& model, const Task& task, const proto::DataInfo& data) {
  if (task.data.uri() != model.data.uri() && !model.quiet) LogWarningsAndNotes(model.source, data);
}

}  // namespace

absl::StatusOr<ReadyModel> LoadModel(const Launcher& launcher, const ModelOptions& options,
                                     const EvaluateOptions& for_run, const SessionAids& aids) {
  ModelUse use = {.weights_flag = "--weights", .aids = aids};
  if (!for_run.data.empty()) {
    ABSL_ASSIGN_OR_RETURN(use.data, TestSplitOf(for_run, proto::DataSpec::UNUSED));
  }
  if (!options.shape.empty()) use.data.set_shape(options.shape);
  ReadyModel model;
  ABSL_ASSIGN_OR_RETURN(model.source, ReadModelSource(launcher, options, std::move(use)));
  if (model.source.build && !model.source.weights) {
    return absl::InvalidArgumentError(absl::StrCat(
        model.source.name, " has no weights; pass --weights, or an output folder as --model"));
  }
  model.training.set_batch_size(kInferenceBatchSize);
  // Where memory matters, the slices that training took are known to fit.
  if (const proto::SavedModel& saved = model.source.saved;
      saved.recipe().batch_size() > 0 && SamplesInPass(saved.graph()) < kMostSamplesInPass) {
    model.training.set_batch_size(saved.recipe().batch_size());
    model.training.set_replicas(saved.recipe().replicas());
  }
  ABSL_ASSIGN_OR_RETURN(*model.training.mutable_loss(), MakeLossSpec(options.loss, model.source));
  ABSL_RETURN_IF_ERROR(SetNormalization(options.normalization, model.source, model.training));
  return model;
}

absl::StatusOr<Task> MakeInferenceTask(const Launcher& launcher, const ReadyModel& model,
                                       const EvaluateOptions& options, Model::Purpose purpose) {
  Task task = {
      .purpose = purpose, .data = model.data, .training = model.training, .metrics = model.metrics};
  if (!options.metrics.empty()) task.metrics.clear();
  for (const Metric metric : options.metrics) task.metrics.push_back(MetricSpec(metric));
  // The model may come from a context with fewer executors.
  const int executors = launcher.options().context.num_executors;
  ABSL_RETURN_IF_ERROR(
      SetBatching(options.batch_size.value_or(model.training.batch_size()),
                  options.replicas.value_or(std::max(model.training.replicas(), executors)),
                  executors, task.training));
  if (options.engine) task.training.set_engine(EngineSpec(*options.engine));
  if (options.data.empty() && !model.data.uri().empty()) return task;

  const bool labelled = purpose == Model::Purpose::kScoring;
  ABSL_ASSIGN_OR_RETURN(task.data, TestSplitOf(options, labelled ? LabelsFor(model.training.loss())
                                                                 : proto::DataSpec::UNUSED));
  ABSL_RETURN_IF_ERROR(RequestFields(model.source, task.data));
  task.data.set_measures_labels(labelled &&
                                TargetsInputByDefault(model.training.loss(), model.source));
  ABSL_RETURN_IF_ERROR(CheckBeforePods(launcher, model.source, task));
  return task;
}

absl::StatusOr<Evaluation> RunEvaluation(Coordinator& coordinator, const ReadyModel& model,
                                         const Task& task) {
  const absl::Time start = absl::Now();
  ABSL_ASSIGN_OR_RETURN(const proto::DataInfo data, LoadDataFor(coordinator, model, task));
  if (data.test_samples() == 0) return Evaluation{.loss = kNan, .accuracy = kNan};
  ABSL_ASSIGN_OR_RETURN(const BoundModel bound, Bind(model.source, task, data));
  const Scoring scoring = ByLabelColumn(
      ScoringOf(task.training.loss(), bound.model.graph(), data.classes()), data.schema());
  ABSL_ASSIGN_OR_RETURN(const std::vector<MetricKind> metrics,
                        MetricsFor(scoring, task.metrics, MonitoredBy(task.training.selection())));
  proto::Evaluate command = ModelToRun(coordinator, model, bound, task);
  for (const MetricKind kind : metrics) command.add_metrics(kind);
  ABSL_ASSIGN_OR_RETURN(const proto::Tally tally, coordinator.Evaluate(std::move(command)));
  LogOnce(model, task, data);
  if (task.data.uri() != model.data.uri() && !model.quiet) {
    spdlog::info("{}", TargetNote(task.training.loss(), model.source, data));
  }

  proto::Schema names = data.schema();
  if (const auto& known = model.source.saved.schema().class_names(); !known.empty())
    *names.mutable_class_names() = known;
  const bool by_position = scoring.has_probabilities() && scoring.positions > 1;
  Evaluation evaluation =
      EvaluationOf(SummarizeTally(scoring, metrics, tally),
                   Classifies(task.training.loss(), bound.model.graph(), data.classes()), names,
                   by_position ? static_cast<int>(scoring.width) : data.classes());
  evaluation.counts_positions = by_position;
  if (!data.window_examples().empty()) {
    ABSL_ASSIGN_OR_RETURN(
        evaluation.forecasts,
        ForecastExamples(coordinator, ModelToRun(coordinator, model, bound, task), data));
  }
  evaluation.seconds = absl::ToDoubleSeconds(absl::Now() - start);
  return evaluation;
}

absl::Status RunPrediction(Coordinator& coordinator, const ReadyModel& model, const Task& task,
                           PredictionSink sink) {
  ABSL_ASSIGN_OR_RETURN(const proto::DataInfo data, LoadDataFor(coordinator, model, task));
  ABSL_ASSIGN_OR_RETURN(const BoundModel bound, Bind(model.source, task, data));
  Predictions run = {.samples = data.test_samples(), .dims = {0}};
  for (const proto::Value& output : bound.model.graph().prediction().outputs()) {
    run.outputs.emplace_back(output.name().empty() ? "output" : output.name(),
                             DimsOfSample(output));
    run.dims[0] += CountOf(DimsOfSample(output));
  }
  if (run.outputs.size() == 1) run.dims = run.outputs.front().second;
  const std::vector<int64_t>& dims = run.dims;

  proto::Predict command;
  *command.mutable_model() = ModelToRun(coordinator, model, bound, task);
  const int64_t at_once = CeilDiv(kFloatsInARun, CountOf(dims));
  for (int64_t first = 0; first < run.samples; first += at_once) {
    command.set_first(first);
    command.set_samples(std::min(at_once, run.samples - first));
    ABSL_ASSIGN_OR_RETURN(const proto::Predicted predicted, coordinator.Predict(command));
    const std::string& values = predicted.values();
    run.values.resize(command.samples() * CountOf(dims));
    if (values.size() != run.values.size() * sizeof(float)) {
      return absl::InternalError("the executors returned predictions of the wrong size");
    }
    std::memcpy(run.values.data(), values.data(), values.size());
    if (first == 0) LogOnce(model, task, data);
    ABSL_RETURN_IF_ERROR(sink(run));
  }
  return absl::OkStatus();
}

absl::Status RunMaskPrediction(Coordinator& coordinator, const ReadyModel& model, const Task& task,
                               std::span<const proto::Shape> photo_sizes, MaskSink sink) {
  ABSL_ASSIGN_OR_RETURN(const proto::DataInfo data, LoadDataFor(coordinator, model, task));
  ABSL_ASSIGN_OR_RETURN(const BoundModel bound, Bind(model.source, task, data));
  const int64_t samples = data.test_samples();
  if (!photo_sizes.empty() && std::ssize(photo_sizes) != samples)
    return absl::DataLossError("the data changed while it was read; run the job again");
  const int64_t input_pixels = AugmentedShape(data.schema()).plane();

  proto::Predict command;
  *command.mutable_model() = ModelToRun(coordinator, model, bound, task);
  for (int64_t next = 0; next < samples;) {
    command.set_first(next);
    command.clear_photo_sizes();
    for (int64_t pixels = 0; next < samples && pixels < kPixelsInARun; ++next) {
      const proto::Shape& size = *command.add_photo_sizes() =
          photo_sizes.empty() ? proto::Shape() : photo_sizes[next];
      pixels += std::max(int64_t{size.height()} * size.width(), input_pixels);
    }
    command.set_samples(command.photo_sizes_size());
    ABSL_ASSIGN_OR_RETURN(const proto::Predicted predicted, coordinator.Predict(command));
    if (predicted.masks_size() != command.samples())
      return absl::InternalError("the executors returned the wrong number of masks");
    if (command.first() == 0) LogOnce(model, task, data);
    for (const std::string& png : predicted.masks()) ABSL_RETURN_IF_ERROR(sink(png, samples));
  }
  return absl::OkStatus();
}

void LogWarningsAndNotes(const ModelSource& source, const proto::DataInfo& data) {
  for (const std::string& warning : source.saved.warnings()) {
    spdlog::warn("{}: {}", source.name, warning);
  }
  for (const std::string& note : data.notes()) spdlog::info("{}", note);
}

}  // namespace podring

#include "driver/fit.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "data/sampler.h"
#include "driver/data_glance.h"
#include "driver/job_spec.h"
#include "driver/loss_spec.h"
#include "driver/optimizer_spec.h"
#include "models/program.h"
#include "models/safetensors.h"

namespace podring {
namespace {

// Turns the sums that rank 0 reports into running figures.
class ProgressTracker {
 public:
  ProgressTracker(const Schedule& schedule, bool classifies)
      : classifies_(classifies),
        progress_{.total_steps = schedule.steps(),
                  .total_epochs = static_cast<int>(schedule.epoch(schedule.steps() - 1)) + 1} {}

  const Progress& Add(const proto::Progress& report) {
    if (report.epoch() != progress_.epoch) {
      epoch_samples_ = 0;
      epoch_loss_sum_ = 0;
    }
    epoch_samples_ += report.samples();
    epoch_loss_sum_ += report.loss_sum();
    progress_.step = report.step();
    progress_.epoch = report.epoch();
    progress_.epoch_ended = report.epoch_ended();
    progress_.samples += report.samples();
    progress_.seconds = report.seconds();
    progress_.recent_loss = report.loss_sum() / report.samples();
    progress_.epoch_loss = epoch_loss_sum_ / epoch_samples_;
    progress_.validation =
        report.has_validation() ? MeansOf(report.validation(), classifies_) : Validation{};
    return progress_;
  }

 private:
  bool classifies_;
  Progress progress_;
  int64_t epoch_samples_ = 0;
  double epoch_loss_sum_ = 0;
};

Task TrainingTask(const proto::JobSpec& spec) {
  return {.data = spec.data(), .training = spec.training()};
}

absl::StatusOr<BoundModel> BindForTraining(const FitRequest& request, const proto::DataInfo& data) {
  ABSL_ASSIGN_OR_RETURN(BoundModel bound, Bind(request.source, TrainingTask(request.spec), data));
  ABSL_RETURN_IF_ERROR(CheckParameterGroups(request.groups, bound.model.graph()));
  return bound;
}

proto::Fit FitCommand(const BoundModel& bound, const proto::TrainingSpec& training) {
  proto::Fit fit;
  *fit.mutable_graph() = bound.model.graph();
  *fit.mutable_training() = training;
  fit.set_state(bound.StateBytes());
  return fit;
}

void LogNotes(const FitRequest& request, const Model& model, const proto::DataInfo& data) {
  LogWarningsAndNotes(request.source, data);
  for (const std::string& note : request.notes) spdlog::info("{}", note);
  const int64_t outputs = CountOf(model.prediction_dims());
  if (!model.has_own_loss() && data.classes() > 0 && outputs > data.classes()) {
    spdlog::warn("{} has {} outputs, but {} has only {} classes; the rest are never the answer",
                 request.source.name, outputs, request.spec.data().uri(), data.classes());
  }
}

FitSummary Summarize(const proto::Fitted& fitted, const std::vector<Progress>& history,
                     int threads) {
  const Progress& last = history.back();
  const auto found = std::ranges::find(history, fitted.state_steps(), &Progress::step);
  const Progress& kept = found == history.end() ? last : *found;
  return {.steps = fitted.steps(),
          .samples = fitted.samples(),
          .loss = last.epoch_loss,
          .seconds = fitted.seconds(),
          .threads = threads,
          .kept_epoch = kept.epoch,
          .validation = kept.validation,
          .stopped_early = last.step < last.total_steps};
}

ReadyModel ResultOf(const proto::JobSpec& spec, const BoundModel& bound,
                    const proto::DataInfo& data) {
  ReadyModel result = {
      .source = {.name = spec.model()}, .training = spec.training(), .data = spec.data()};
  proto::SavedModel& saved = result.source.saved;
  *saved.mutable_graph() = bound.model.graph();
  *saved.mutable_recipe()->mutable_loss() = spec.training().loss();
  *saved.mutable_recipe()->mutable_normalization() = spec.training().normalization();
  *saved.mutable_class_names() = data.class_names();
  saved.set_weights(SerializeSafetensors(bound.model, bound.weights));
  return result;
}

// Stands in for a dataset, with whatever the model takes.
absl::StatusOr<proto::DataInfo> ImaginedData(const FitRequest& request) {
  constexpr int kUsualClasses = 10;
  const proto::Graph& graph = request.source.saved.graph();
  const bool built = request.source.build != nullptr;
  ABSL_ASSIGN_OR_RETURN(const std::optional<Shape> shape, GivenShape(request.spec.data()));
  if (built && !shape) {
    return absl::InvalidArgumentError(absl::StrCat(
        request.source.name, " takes its sizes from the data; pass --data or --shape"));
  }
  proto::DataInfo data;
  *data.mutable_shape() = shape ? shape->ToProto() : graph.input();
  const int64_t outputs = built ? kUsualClasses : CountOf(graph.prediction_dims());
  const proto::DataSpec::Labels labels = request.spec.data().labels();
  if (labels == proto::DataSpec::CLASSES) data.set_classes(static_cast<int>(outputs));
  if (labels == proto::DataSpec::NUMBERS) {
    data.set_target_size(OwnTargetSize(graph).value_or(outputs));
  }
  return data;
}

}  // namespace

absl::StatusOr<FitRequest> MakeExplainRequest(const Launcher& launcher, const FitOptions& options) {
  FitRequest request{
      .groups = options.parameter_groups, .on_progress = options.on_progress, .made = absl::Now()};
  ABSL_ASSIGN_OR_RETURN(request.spec, MakeJobSpec(launcher.options().context, options));
  const ModelOptions model = {.model = options.model,
                              .weights = options.init_weights,
                              .seed = options.seed,
                              .network = options.network,
                              .tracing = options.tracing,
                              .loss = options.loss};
  const ModelUse use = {
      .weights_flag = "--init-weights", .data = request.spec.data(), .epochs = options.epochs};
  ABSL_ASSIGN_OR_RETURN(request.source, ReadModelSource(launcher, model, use));
  ABSL_ASSIGN_OR_RETURN(request.notes, CompleteJobSpec(options, request.source, request.spec));
  if (!request.source.build) {
    ABSL_RETURN_IF_ERROR(CheckParameterGroups(request.groups, request.source.saved.graph()));
  }
  ABSL_RETURN_IF_ERROR(CheckBeforePods(launcher, request.source, TrainingTask(request.spec)));
  return request;
}

absl::StatusOr<FitRequest> MakeFitRequest(const Launcher& launcher, const FitOptions& options) {
  if (options.data.empty()) return MakeDataSpec("--data", options.data, options.reading).status();
  return MakeExplainRequest(launcher, options);
}

absl::StatusOr<FitRecord> RunFit(Coordinator& coordinator, const FitRequest& request) {
  const proto::JobSpec& spec = request.spec;
  ABSL_ASSIGN_OR_RETURN(const proto::DataInfo data,
                        coordinator.LoadData(spec.data(), spec.training().normalization()));
  ABSL_ASSIGN_OR_RETURN(BoundModel bound, BindForTraining(request, data));

  ProgressTracker tracker(Schedule(spec.training(), data.train_samples()),
                          Classifies(spec.training().loss(), bound.model.graph(), data.classes()));
  std::vector<Progress> history;
  const auto on_progress = [&](const proto::Progress& report) {
    // Not before the first step, so that a refusal is the only line.
    if (history.empty()) LogNotes(request, bound.model, data);
    history.push_back(tracker.Add(report));
    if (request.on_progress) request.on_progress(history.back());
  };
  ABSL_ASSIGN_OR_RETURN(const proto::Fitted fitted,
                        coordinator.Fit(FitCommand(bound, spec.training()), on_progress));
  if (history.empty()) return absl::InternalError("the executors reported no step");

  std::memcpy(bound.weights.state.data(), fitted.state().data(), fitted.state().size());
  CountSteps(bound.model, fitted.state_steps(), bound.weights);
  proto::JobSpec resolved = spec;
  *resolved.mutable_training()->mutable_normalization() = fitted.normalization();
  return FitRecord{.spec = resolved,
                   .ring = coordinator.ring(),
                   .data = data,
                   .result = ResultOf(resolved, bound, data),
                   .summary = Summarize(fitted, history, coordinator.ring().threads),
                   .history = std::move(history),
                   .requested = request.made,
                   .first_step = absl::FromUnixMicros(fitted.started_unix_micros()),
                   .finished = absl::Now()};
}

absl::StatusOr<Explanation> RunExplain(Coordinator& coordinator, const FitRequest& request) {
  const proto::DataSpec& dataset = request.spec.data();
  ABSL_ASSIGN_OR_RETURN(
      const proto::DataInfo data,
      dataset.uri().empty()
          ? ImaginedData(request)
          : coordinator.LoadData(dataset, request.spec.training().normalization()));
  ABSL_ASSIGN_OR_RETURN(BoundModel bound, BindForTraining(request, data));
  proto::Explain explain;
  *explain.mutable_fit() = FitCommand(bound, request.spec.training());
  explain.set_target_size(data.target_size());
  ABSL_ASSIGN_OR_RETURN(proto::Explained timings, coordinator.Explain(std::move(explain)));
  LogNotes(request, bound.model, data);
  return Explanation{
      .model = std::move(bound.model), .ring = coordinator.ring(), .timings = std::move(timings)};
}

}  // namespace podring

#include "driver/fit.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "common/isa_name.h"
#include "common/steady_clock.h"
#include "data/checkpoint_folder.h"
#include "data/sampler.h"
#include "data/storage/uri.h"
#include "driver/data_glance.h"
#include "driver/job_spec.h"
#include "driver/loss_spec.h"
#include "driver/optimizer_spec.h"
#include "driver/resume.h"
#include "models/program.h"
#include "models/safetensors.h"

namespace podring {
namespace {

// Turns the running sums that rank 0 reports into means.
class ProgressTracker {
 public:
  ProgressTracker(const proto::TrainingSpec& training, int64_t samples, bool classifies)
      : schedule_(training, samples),
        classifies_(classifies),
        counts_correct_(training.loss().kind() == proto::LossSpec::CROSS_ENTROPY ||
                        training.loss().kind() == proto::LossSpec::NLL) {}

  Progress Add(const proto::Milestone& now) {
    const proto::Milestone before = std::exchange(last_, now);
    const auto samples = static_cast<double>(now.samples() - before.samples());
    return {
        .step = now.steps(),
        .total_steps = schedule_.steps(),
        .epoch = EpochAfter(now.steps()),
        .total_epochs = EpochAfter(schedule_.steps()),
        .epoch_ended = schedule_.EndsEpoch(now.steps() - 1),
        .samples = now.samples(),
        .seconds = now.seconds(),
        .recent_loss = (now.loss_sum() - before.loss_sum()) / samples,
        .epoch_loss = now.epoch_loss_sum() / now.epoch_samples(),
        .validation = now.has_validation() ? MeansOf(now.validation(), classifies_) : Validation{},
        .recent_accuracy = counts_correct_ ? (now.correct() - before.correct()) / samples : NAN};
  }

 private:
  int EpochAfter(int64_t steps) const { return static_cast<int>(schedule_.epoch(steps - 1)) + 1; }

  Schedule schedule_;
  bool classifies_;
  bool counts_correct_;
  proto::Milestone last_;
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

// Settles the replicas and the instruction set, which a checkpoint decides if there is one. The
// result has that checkpoint's standing.
absl::StatusOr<proto::CheckpointHeader> FindStart(Coordinator& coordinator,
                                                  const FitRequest& request,
                                                  const BoundModel& bound,
                                                  const proto::DataInfo& data) {
  const std::string& dir = request.spec.checkpoints().dir();
  proto::Checkpoints found = request.checkpoints.value_or(proto::Checkpoints());
  if (!dir.empty() && !request.checkpoints) {
    ABSL_ASSIGN_OR_RETURN(found, coordinator.FindCheckpoints(dir));
  }
  proto::CheckpointHeader start;
  start.set_lineage(NewLineage());
  start.set_output(request.output);
  proto::JobIdentity& job = *start.mutable_job() = IdentityOf(request.spec, bound, data);
  proto::JobIdentity wanted = job;
  if (!request.replicas_given) wanted.mutable_training()->clear_replicas();
  ABSL_ASSIGN_OR_RETURN(const std::optional<proto::CheckpointHeader> chosen,
                        ChooseCheckpoint(found, wanted, dir));
  job.set_isa(coordinator.PinIsa(chosen ? chosen->job().isa() : proto::Isa_MAX));
  if (chosen) {
    const proto::JobIdentity& earlier = chosen->job();
    if (earlier.isa() != job.isa()) {
      return absl::InvalidArgumentError(
          absl::StrCat("the checkpoints in ", dir, " were computed with ", IsaName(earlier.isa()),
                       ", but these executors use ", IsaName(job.isa()),
                       "; resume on CPUs of the first kind, or choose another --checkpoint-dir"));
    }
    const int replicas = earlier.training().replicas();
    if (const int executors = request.spec.cluster().num_executors(); replicas < executors) {
      return absl::InvalidArgumentError(
          absl::StrCat(executors, " executors need a replica each, but the checkpoints in ", dir,
                       " are of --replicas ", replicas, "; lower --num-executors"));
    }
    job.mutable_training()->set_replicas(replicas);
    start.set_lineage(chosen->lineage());
    *start.mutable_standing() = chosen->standing();
  }

  for (const std::string& warning : found.warnings()) spdlog::warn("{}", warning);
  if (chosen) {
    spdlog::info("resuming from step {} in {}", chosen->standing().latest().steps(), dir);
  } else if (!found.warnings().empty()) {
    spdlog::warn("no checkpoint in {} is whole, so training starts from the beginning", dir);
  }
  if (chosen && chosen->job().podring_version() != job.podring_version()) {
    spdlog::warn("podring {} wrote it, so the weights may differ from those of an unbroken run",
                 chosen->job().podring_version());
  }
  return start;
}

FitSummary Summarize(const Trained& trained, const std::vector<Progress>& history) {
  const Progress& last = history.back();
  const auto found = std::ranges::find(history, trained.fitted.state_steps(), &Progress::step);
  const Progress& kept = found == history.end() ? last : *found;
  return {.steps = last.step,
          .samples = last.samples,
          .loss = last.epoch_loss,
          .seconds = last.seconds,
          .threads = trained.threads,
          .kept_epoch = kept.epoch,
          .validation = kept.validation,
          .stopped_early = last.step < last.total_steps,
          .recoveries = trained.recoveries};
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

absl::StatusOr<FitRequest> MakeRequestWithoutData(const Launcher& launcher,
                                                  const FitOptions& options) {
  FitRequest request{.groups = options.parameter_groups,
                     .on_progress = options.on_progress,
                     .made = absl::Now(),
                     .replicas_given = options.replicas.has_value()};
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
  ABSL_ASSIGN_OR_RETURN(FitRequest request, MakeRequestWithoutData(launcher, options));
  const std::string& dir = options.checkpoints.dir;
  if (dir.empty()) return request;
  request.executors_write_checkpoints = !launcher.on_kubernetes() || launcher.ExecutorsSee(dir);
  if (!launcher.ExecutorsSee(dir)) {
    ABSL_ASSIGN_OR_RETURN(request.checkpoints, FindCheckpoints(dir));
  }
  return request;
}

absl::StatusOr<FitRecord> RunFit(Coordinator& coordinator, const FitRequest& request) {
  FitRecord record = {.spec = request.spec, .requested = request.made};
  proto::TrainingSpec& settings = *record.spec.mutable_training();
  coordinator.AllowScalingFor(settings.replicas());
  ABSL_ASSIGN_OR_RETURN(record.data,
                        coordinator.LoadData(record.spec.data(), settings.normalization()));
  ABSL_ASSIGN_OR_RETURN(BoundModel bound, BindForTraining(request, record.data));
  ABSL_ASSIGN_OR_RETURN(proto::CheckpointHeader start,
                        FindStart(coordinator, request, bound, record.data));
  settings.set_replicas(start.job().training().replicas());
  coordinator.AllowScalingFor(settings.replicas());

  const std::shared_ptr<watch::Journal> journal =
      request.journal != nullptr
          ? request.journal
          : std::make_shared<watch::Journal>(request.spec.name(), request.spec.model(),
                                             request.spec.data().uri());
  Training training = {.resumed = start.standing().latest(), .observer = journal.get()};
  const proto::Milestone resumed = training.resumed;
  proto::Fit& fit = *training.fit.mutable_fit() = FitCommand(bound, settings);
  *fit.mutable_checkpoints() = record.spec.checkpoints();
  if (record.spec.cluster().master() == "local" && request.checkpoints) {
    // Executors that a context has kept may have another working folder by now.
    fit.mutable_checkpoints()->set_dir(storage::Absolute(fit.checkpoints().dir()));
  }
  fit.set_writes_checkpoints(request.executors_write_checkpoints);
  *fit.mutable_header() = std::move(start);
  fit.set_trace_begin(request.traced_steps.begin);
  fit.set_trace_end(request.traced_steps.end);
  std::optional<CheckpointFolder> folder;
  if (!fit.checkpoints().dir().empty() && !fit.writes_checkpoints()) {
    training.store =
        &folder.emplace(fit.checkpoints(), fit.header().lineage(),
                        [](const std::string& warning) { spdlog::warn("{}", warning); });
  }

  ProgressTracker tracker(settings, record.data.train_samples(),
                          Classifies(settings.loss(), bound.model.graph(), record.data.classes()));
  bool begun = false;
  training.on_milestone = [&](const proto::Milestone& milestone) {
    record.history.push_back(tracker.Add(milestone));
    journal->OnProgress(record.history.back());
    if (milestone.steps() < resumed.steps()) return;
    if (!std::exchange(begun, true)) {
      record.first_step = absl::Now() - absl::Seconds(milestone.seconds() - resumed.seconds());
      // Not before the first step, so that a refusal is the only line.
      LogNotes(request, bound.model, record.data);
    }
    if (request.on_progress) request.on_progress(record.history.back());
  };
  ABSL_ASSIGN_OR_RETURN(const Trained trained, coordinator.Fit(std::move(training)));
  if (record.history.empty()) return absl::InternalError("the executors reported no step");
  if (folder) folder->Flush().IgnoreError();  // It has warned.

  const proto::Fitted& fitted = trained.fitted;
  std::memcpy(bound.weights.state.data(), fitted.state().data(), fitted.state().size());
  CountSteps(bound.model, fitted.state_steps(), bound.weights);
  *settings.mutable_normalization() = fitted.normalization();
  record.ring = {.isa = coordinator.PinIsa(),
                 .shared_memory = trained.shared_memory,
                 .threads = trained.threads};
  record.result = ResultOf(record.spec, bound, record.data);
  record.summary = Summarize(trained, record.history);
  record.times = trained.times;
  record.traces = trained.traces;
  journal->OnTrained();
  record.view = journal->View();
  record.summary.resumed_step = resumed.steps();
  record.finished = absl::Now();
  return record;
}

absl::StatusOr<TrialRecord> RunTrial(Coordinator& coordinator, const FitRequest& request,
                                     const Trial& trial) {
  proto::TrainingSpec settings = request.spec.training();
  settings.set_replicas(trial.executors);
  settings.set_batch_size(trial.batch_size);
  settings.set_epochs(kMaxEpochs);
  const bool scored = trial.goal.has_accuracy();
  ABSL_ASSIGN_OR_RETURN(
      const proto::DataInfo data,
      coordinator.LoadData(request.spec.data(), settings.normalization(), scored));
  ABSL_RETURN_IF_ERROR(coordinator.AwaitAll());
  ABSL_ASSIGN_OR_RETURN(BoundModel bound, BindForTraining(request, data));
  const bool classifies = Classifies(settings.loss(), bound.model.graph(), data.classes());
  Training training = {.goal = trial.goal, .drill = trial.drill};
  *training.fit.mutable_fit() = FitCommand(bound, settings);
  TrialRecord record = {.model = std::move(bound.model), .data = data};
  if (scored && (!classifies || data.validation_samples() == 0)) return record;

  ProgressTracker tracker(settings, data.train_samples(), classifies);
  const absl::Time start = SteadyNow();
  training.on_milestone = [&](const proto::Milestone& milestone) {
    record.history.push_back(tracker.Add(milestone));
    record.wall_seconds.push_back(absl::ToDoubleSeconds(SteadyNow() - start));
  };
  ABSL_ASSIGN_OR_RETURN(record.trained, coordinator.Fit(std::move(training)));
  if (record.history.size() < (scored ? 1U : 2U)) {
    return absl::InternalError("the executors reported too few steps");
  }
  return record;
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
  return Explanation{.model = std::move(bound.model),
                     .ring = {.isa = coordinator.PinIsa(), .threads = coordinator.threads()},
                     .timings = std::move(timings)};
}

}  // namespace podring

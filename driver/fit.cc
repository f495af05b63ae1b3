#include "driver/fit.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/isa_name.h"
#include "data/checkpoint_folder.h"
#include "data/storage/uri.h"
#include "driver/loss_spec.h"
#include "driver/progress_tracker.h"
#include "driver/resume.h"
#include "models/safetensors.h"

namespace podring {
namespace {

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

}  // namespace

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

}  // namespace podring

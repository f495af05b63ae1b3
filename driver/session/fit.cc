#include "driver/session/fit.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "common/isa_name.h"
#include "common/text/quoted.h"
#include "driver/job/carried_recipe.h"
#include "driver/job/continuation.h"
#include "driver/job/loss_spec.h"
#include "driver/job/optimizer_spec.h"
#include "driver/job/recipe_text.h"
#include "driver/job/resume.h"
#include "driver/session/job_facts.h"
#include "driver/session/progress_tracker.h"
#include "models/files/checkpoint_folder.h"
#include "models/files/safetensors.h"
#include "models/metrics/scoring.h"
#include "storage/uri.h"

namespace podring {
namespace {

// Settles the replicas and the instruction set, which a checkpoint decides if there is one.
absl::Status ResumeIfAny(Coordinator& coordinator, const FitRequest& request,
                         const proto::Checkpoints& found, FitPlan& plan) {
  proto::CheckpointHeader& start = plan.start;
  const std::string& dir = request.spec.checkpoints().dir();
  proto::JobIdentity wanted = start.job();
  if (!request.replicas_given) wanted.mutable_training()->clear_replicas();
  const absl::StatusOr<std::optional<proto::CheckpointHeader>> choice =
      ChooseCheckpoint(found, wanted, plan.bound, dir);
  plan.obstacle = choice.status().message();
  const std::optional<proto::CheckpointHeader> chosen = choice.value_or(std::nullopt);
  if (!chosen) return absl::OkStatus();
  const proto::JobIdentity& earlier = chosen->job();
  const int replicas = earlier.training().replicas();
  if (const int executors = request.spec.cluster().num_executors(); replicas < executors) {
    return absl::InvalidArgumentError(
        absl::StrCat(executors, " executors need a replica each, but the checkpoints in ", dir,
                     " are of --replicas ", replicas,
                     "; lower --num-executors, or remove them to start afresh"));
  }
  if (const proto::Isa isa = coordinator.PinIsa(earlier.isa()); isa != earlier.isa()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the checkpoints in ", dir, " were computed with ", IsaName(earlier.isa()),
                     ", but these executors use ", IsaName(isa),
                     "; resume on CPUs of the first kind, or remove them to start afresh"));
  }
  start.mutable_job()->mutable_training()->set_replicas(replicas);
  start.mutable_job()->mutable_training()->mutable_normalization()->set_otherwise(
      earlier.training().normalization().otherwise());
  start.set_lineage(chosen->lineage());
  *start.mutable_train_state() = chosen->train_state();
  plan.decided = chosen->decisions();
  if (chosen->has_replaceable_crc32c()) start.set_replaceable_crc32c(chosen->replaceable_crc32c());
  return absl::OkStatus();
}

std::vector<std::string> WarningsAbout(const proto::Checkpoints& found, const FitPlan& plan,
                                       const std::string& dir) {
  std::vector<std::string> warnings(found.warnings().begin(), found.warnings().end());
  if (found.headers().empty() && !warnings.empty()) {
    warnings.push_back(
        absl::StrCat("no checkpoint in ", dir, " is whole, so training starts from the beginning"));
  }
  for (const proto::CheckpointHeader& header : found.headers()) {
    const std::string& version = header.job().podring_version();
    if (header.lineage() != plan.start.lineage() || version == PODRING_VERSION) continue;
    warnings.push_back(absl::StrCat("podring ", version,
                                    " wrote the checkpoint, so the weights may differ in their "
                                    "last bits from those of an unbroken run"));
  }
  return warnings;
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

absl::StatusOr<ReadyModel> ResultOf(const ModelSource& source, const proto::JobSpec& spec,
                                    const BoundModel& bound, const proto::DataInfo& data) {
  ReadyModel result = {.source = {.name = spec.model()},
                       .training = spec.training(),
                       .data = spec.data(),
                       .metrics = {spec.metrics().begin(), spec.metrics().end()}};
  proto::SavedModel& saved = result.source.saved;
  *saved.mutable_graph() = bound.unfrozen ? *bound.unfrozen : bound.model.graph();
  saved.mutable_recipe()->set_batch_size(spec.training().batch_size());
  saved.mutable_recipe()->set_replicas(spec.training().replicas());
  if (spec.training().loss().target() == proto::LossSpec::INPUT) {
    saved.mutable_recipe()->set_input_asked_for(!spec.data().measures_labels());
  }
  saved.set_keras_config(source.saved.keras_config());
  *saved.mutable_schema() = data.schema();
  for (int i = 0; i < spec.training().input_normalizations_size(); ++i) {
    *saved.mutable_schema()->mutable_inputs(i)->mutable_normalization() =
        spec.training().input_normalizations(i);
  }
  saved.set_weights(SerializeSafetensors(bound.model, bound.weights));
  ABSL_RETURN_IF_ERROR(RecordRecipe(source, spec.training(), saved));
  return result;
}

absl::Status TakeResult(const FitRequest& request, const proto::Fitted& fitted, BoundModel bound,
                        FitRecord& record) {
  const size_t weights_bytes = bound.weights.state.size();
  if (fitted.state().size() < weights_bytes ||
      fitted.normalizations_size() != record.data.schema().inputs_size()) {
    return absl::InternalError("the executors returned weights of the wrong size");
  }
  ABSL_ASSIGN_OR_RETURN(record.optimizer, OptimizerState::Parse(fitted.state().Subcord(
                                              weights_bytes, fitted.state().size())));
  record.optimizer.KeepRestOf(request.earlier);
  record.optimizer.continuation() = ContinuationAfter(request.earlier.continuation(), record.spec,
                                                      record.data.train_samples(), fitted);
  bound.weights.state = fitted.state().Subcord(0, weights_bytes);
  CountSteps(bound.model, fitted.state_steps(), bound.weights);
  proto::TrainingSpec& training = *record.spec.mutable_training();
  if (fitted.normalizations_size() == 1) {
    *training.mutable_normalization() = fitted.normalizations(0);
  } else {
    *training.mutable_input_normalizations() = fitted.normalizations();
  }
  ABSL_ASSIGN_OR_RETURN(record.result, ResultOf(request.source, record.spec, bound, record.data));
  record.result_steps = fitted.state_steps();
  return absl::OkStatus();
}

// The outputs of a trained model stand for its classes, whichever of them today's data has.
absl::Status CheckSameClasses(const FitRequest& request, const proto::DataInfo& data) {
  const auto& known = request.source.saved.schema().class_names();
  if (request.spec.continue_from().empty() || known.empty()) return absl::OkStatus();
  for (const std::string& name : data.schema().class_names()) {
    if (std::ranges::count(known, name) > 0) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        request.spec.data().uri(), " has the class ", Quoted(name), ", which ",
        request.spec.continue_from(),
        " has no output for; leave that class out, or start from --init-weights with --new-head"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<FitPlan> PlanFit(Coordinator& coordinator, const FitRequest& request) {
  proto::JobSpec spec = request.spec;
  coordinator.AllowScalingFor(spec.training().replicas());
  ABSL_ASSIGN_OR_RETURN(proto::DataInfo data,
                        coordinator.LoadData(spec.data(), spec.training().normalization()));
  ABSL_RETURN_IF_ERROR(CheckSameClasses(request, data));
  ABSL_ASSIGN_OR_RETURN(BoundModel bound, BindForTraining(request, data));
  if (const proto::Selection& selection = spec.training().selection();
      MonitoredBy(selection) && data.validation_samples() == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(selection.keep_best()      ? "--keep-best"
                     : selection.patience() > 0 ? "--patience"
                                                : "the plateau schedule",
                     " needs scores to go by; pass --validation-split or --validation-data"));
  }
  if (spec.training().drop_last() && data.train_samples() < spec.training().batch_size()) {
    return absl::InvalidArgumentError(absl::StrCat("--drop-last would leave none of the ",
                                                   data.train_samples(),
                                                   " training samples; lower --batch-size"));
  }
  ABSL_RETURN_IF_ERROR(FitCurvesToData(request.source, data, *spec.mutable_training()));
  const std::string& dir = spec.checkpoints().dir();
  proto::Checkpoints found = request.checkpoints.value_or(proto::Checkpoints());
  if (!dir.empty() && !request.checkpoints) {
    ABSL_ASSIGN_OR_RETURN(found, coordinator.FindCheckpoints(dir));
  }
  FitPlan plan = {.data = std::move(data), .bound = std::move(bound)};
  plan.start.set_lineage(NewLineage());
  *plan.start.mutable_job() = IdentityOf(spec, plan.bound, plan.data);
  ABSL_RETURN_IF_ERROR(ResumeIfAny(coordinator, request, found, plan));
  plan.start.mutable_job()->set_isa(coordinator.PinIsa());
  plan.warnings = WarningsAbout(found, plan, dir);
  return plan;
}

absl::Status CheckUnobstructed(const FitPlan& plan, std::string_view other_way) {
  if (plan.obstacle.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(plan.obstacle, ", or ", other_way));
}

absl::Status CarryOutFit(Coordinator& coordinator, const FitRequest& request, FitPlan plan,
                         FitRecord& record) {
  BoundModel& bound = plan.bound;
  proto::CheckpointHeader& start = plan.start;
  record = FitRecord();
  record.job_id = request.job_id;
  record.spec = request.spec;
  record.lineage = start.lineage();
  record.group.isa = start.job().isa();
  record.data = plan.data;
  record.requested = request.made;
  proto::TrainingSpec& settings = *record.spec.mutable_training();
  settings.set_replicas(start.job().training().replicas());
  *settings.mutable_optimizer() = start.job().training().optimizer();  // With fitted curves.
  *settings.mutable_normalization() = start.job().training().normalization();
  coordinator.AllowScalingFor(settings.replicas());
  for (const std::string& warning : plan.warnings) spdlog::warn("{}", warning);
  if (plan.resumes()) {
    spdlog::info("resuming from step {} in {}", start.train_state().latest().steps(),
                 record.spec.checkpoints().dir());
  }

  const std::shared_ptr<watch::Journal> journal =
      request.journal != nullptr
          ? request.journal
          : std::make_shared<watch::Journal>(request.spec.name(), request.spec.model(),
                                             request.spec.data().uri());
  journal->OnPlanned(FactsOf(record.spec, bound.model, record.data, record.group.isa));
  Training training = {.resumed = start.train_state().latest(), .observer = journal.get()};
  const proto::ProgressReport resumed = training.resumed;
  proto::Fit& fit = *training.fit.mutable_fit() = FitCommand(bound, settings);
  if (!request.earlier.empty()) {
    absl::Cord state = fit.state();
    state.Append(request.earlier.SerializeTensors());
    fit.set_state(state);
  }
  *fit.mutable_pauses() = request.pauses;
  *fit.mutable_checkpoints() = record.spec.checkpoints();
  *fit.mutable_metrics() = record.spec.metrics();
  if (record.spec.cluster().master() == "local" && request.checkpoints) {
    // Executors that a context has kept may have another working folder by now.
    fit.mutable_checkpoints()->set_dir(storage::Absolute(fit.checkpoints().dir()));
  }
  fit.mutable_checkpoints()->mutable_superseded()->Assign(plan.superseded.begin(),
                                                          plan.superseded.end());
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

  ProgressTracker tracker(settings, bound.model.graph(), record.data);
  bool begun = false;
  training.on_progress_report = [&](const proto::ProgressReport& progress_report) {
    record.history.push_back(tracker.Add(progress_report));
    journal->OnProgress(record.history.back());
    if (progress_report.steps() < resumed.steps()) return;
    if (!std::exchange(begun, true)) {
      record.first_step =
          absl::Now() - absl::Seconds(progress_report.seconds() - resumed.seconds());
      // Not before the first step, so that a refusal is the only line.
      if (request.logs_recipe) {
        for (const std::string& line : RecipeLines(settings, bound.model)) spdlog::info("{}", line);
      }
      LogNotes(request, bound, record.data);
    }
    if (request.on_progress) request.on_progress(record.history.back());
  };
  training.decided = std::move(plan.decided);
  training.on_pause = [&](const proto::Paused& paused, Training::Peek peek) {
    const auto peek_record = [&]() -> absl::StatusOr<FitRecord> {
      ABSL_ASSIGN_OR_RETURN(const proto::Fitted fitted, peek());
      FitRecord now;
      now.spec = record.spec;
      now.data = record.data;
      ABSL_RETURN_IF_ERROR(TakeResult(request, fitted, bound, now));
      return now;
    };
    return request.on_pause(
        {.progress = tracker.AtPause(paused.progress()), .executors = paused, .peek = peek_record});
  };
  Trained trained;
  if (request.salvages) training.on_salvage = [&](const Trained& partly) { trained = partly; };
  absl::StatusOr<Trained> outcome = coordinator.Fit(std::move(training));
  absl::Status status = outcome.status();
  if (outcome.ok()) trained = *std::move(outcome);
  if (folder) folder->Flush().IgnoreError();  // It has warned.
  journal->OnTrained();
  record.view = journal->View();
  record.finished = absl::Now();
  // Until the first step since the checkpoint there is nothing new to tell.
  if (!begun) record.history.clear();
  if (record.history.empty()) {
    return status.ok() ? absl::InternalError("the executors reported no step") : status;
  }
  record.summary = Summarize(trained, record.history);
  record.summary.stopped_early &= status.ok();
  record.summary.resumed_step = resumed.steps();
  if (status.ok() || trained.fitted.state_steps() > 0) {
    ABSL_RETURN_IF_ERROR(TakeResult(request, trained.fitted, std::move(bound), record));
    record.group.shared_memory = trained.shared_memory;
    record.group.threads = trained.threads;
    record.times = trained.times;
    record.traces = trained.traces;
  }
  return status;
}

absl::StatusOr<FitRecord> RunFit(Coordinator& coordinator, const FitRequest& request) {
  ABSL_ASSIGN_OR_RETURN(FitPlan plan, PlanFit(coordinator, request));
  ABSL_RETURN_IF_ERROR(CheckUnobstructed(plan));
  FitRecord record;
  ABSL_RETURN_IF_ERROR(CarryOutFit(coordinator, request, std::move(plan), record));
  return record;
}

}  // namespace podring

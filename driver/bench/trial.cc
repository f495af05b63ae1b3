#include "driver/bench/trial.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/os/steady_clock.h"
#include "driver/job/job_spec.h"
#include "driver/job/loss_spec.h"
#include "driver/session/progress_tracker.h"

namespace podring::bench {
namespace {

// Has an executor killed, and watches the group mend.
class Drill final : public Observer {
 public:
  Drill(Coordinator& coordinator, const Trial& trial, TrialRecord& record)
      : coordinator_(coordinator), trial_(trial), record_(record) {}

  void OnProgress(int64_t step) {
    if (regrouped_ && !record_.recovered) record_.recovered = SteadyNow();
    if (record_.killed || 4 * step < trial_.steps || group_.empty()) return;
    record_.killed = SteadyNow();
    coordinator_.Kill(victim_ = group_.back());
  }

  void OnExecutors(std::vector<ExecutorView> executors) override {
    group_.clear();
    for (const ExecutorView& executor : executors) {
      if (!executor.replicas.empty()) group_.push_back(executor.id);
    }
    regrouped_ = record_.killed && !group_.empty() && std::ranges::count(group_, victim_) == 0;
    if (regrouped_ && std::ssize(group_) == trial_.executors && !record_.replaced)
      record_.replaced = SteadyNow();
  }
  void OnIncident(Incident /*kind*/, std::string /*text*/) override {}
  void OnStepTimes(const proto::StepTimes& /*times*/) override {}

 private:
  Coordinator& coordinator_;
  const Trial& trial_;
  TrialRecord& record_;
  std::vector<int> group_;
  int victim_ = -1;
  bool regrouped_ = false;
};

}  // namespace

absl::StatusOr<TrialRecord> RunTrial(Coordinator& coordinator, const FitRequest& request,
                                     const Trial& trial) {
  proto::TrainingSpec settings = request.spec.training();
  settings.set_replicas(trial.executors);
  settings.set_batch_size(trial.batch_size);
  settings.set_epochs(kMaxEpochs);
  settings.set_max_steps(trial.steps);
  const bool scored = trial.scored;
  ABSL_ASSIGN_OR_RETURN(const proto::DataInfo data,
                        coordinator.LoadData(request.spec.data(), settings.normalization(),
                                             {.validates_on_test = scored, .as_kept = true}));
  ABSL_RETURN_IF_ERROR(coordinator.AwaitAll());
  ABSL_ASSIGN_OR_RETURN(BoundModel bound, BindForTraining(request, data));
  const bool classifies = Classifies(settings.loss(), bound.model.graph(), data.classes());
  Training training;
  *training.fit.mutable_fit() = FitCommand(bound, settings);
  TrialRecord record = {.model = std::move(bound.model), .data = data};
  if (scored && (!classifies || data.validation_samples() == 0)) return record;

  ProgressTracker tracker(settings, record.model.graph(), data);
  Drill drill(coordinator, trial, record);
  if (trial.drill) training.observer = &drill;
  const absl::Time start = SteadyNow();
  training.on_progress_report = [&](const proto::ProgressReport& progress_report) {
    record.history.push_back(tracker.Add(progress_report));
    record.wall_seconds.push_back(absl::ToDoubleSeconds(SteadyNow() - start));
    if (trial.drill) drill.OnProgress(progress_report.steps());
  };
  ABSL_ASSIGN_OR_RETURN(record.trained, coordinator.Fit(std::move(training)));
  if (record.history.size() < (scored ? 1U : 2U)) {
    return absl::InternalError("the executors reported too few steps");
  }
  return record;
}

absl::StatusOr<int64_t> StepsLasting(Coordinator& coordinator, const FitRequest& request,
                                     Trial trial, double seconds) {
  trial = {.executors = trial.executors, .batch_size = trial.batch_size};
  for (;; trial.steps *= 8) {
    ABSL_ASSIGN_OR_RETURN(const TrialRecord record, RunTrial(coordinator, request, trial));
    const Progress& first = record.history.front();
    const Progress& last = record.history.back();
    const double elapsed = last.seconds - first.seconds;
    if (elapsed < std::min(seconds, 1.0) / 16 && last.step == trial.steps) continue;
    return std::max<int64_t>(kLeastSteps,
                             std::llround((last.step - first.step) * seconds / elapsed));
  }
}

}  // namespace podring::bench

#include "driver/bench/trial.h"

#include <absl/status/status_macros.h>

#include <utility>

#include "common/os/steady_clock.h"
#include "driver/job/job_spec.h"
#include "driver/job/loss_spec.h"
#include "driver/session/progress_tracker.h"

namespace podring::bench {

absl::StatusOr<TrialRecord> RunTrial(Coordinator& coordinator, const FitRequest& request,
                                     const Trial& trial) {
  proto::TrainingSpec settings = request.spec.training();
  settings.set_replicas(trial.executors);
  settings.set_batch_size(trial.batch_size);
  settings.set_epochs(kMaxEpochs);
  const bool scored = trial.goal.has_accuracy();
  ABSL_ASSIGN_OR_RETURN(const proto::DataInfo data,
                        coordinator.LoadData(request.spec.data(), settings.normalization(),
                                             {.validates_on_test = scored, .as_kept = true}));
  ABSL_RETURN_IF_ERROR(coordinator.AwaitAll());
  ABSL_ASSIGN_OR_RETURN(BoundModel bound, BindForTraining(request, data));
  const bool classifies = Classifies(settings.loss(), bound.model.graph(), data.classes());
  Training training = {.goal = trial.goal, .drill = trial.drill};
  *training.fit.mutable_fit() = FitCommand(bound, settings);
  TrialRecord record = {.model = std::move(bound.model), .data = data};
  if (scored && (!classifies || data.validation_samples() == 0)) return record;

  ProgressTracker tracker(settings, data.train_samples(), classifies);
  const absl::Time start = SteadyNow();
  training.on_progress_report = [&](const proto::ProgressReport& progress_report) {
    record.history.push_back(tracker.Add(progress_report));
    record.wall_seconds.push_back(absl::ToDoubleSeconds(SteadyNow() - start));
  };
  ABSL_ASSIGN_OR_RETURN(record.trained, coordinator.Fit(std::move(training)));
  if (record.history.size() < (scored ? 1U : 2U)) {
    return absl::InternalError("the executors reported too few steps");
  }
  return record;
}

}  // namespace podring::bench

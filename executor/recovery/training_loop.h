#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "executor/recovery/executor_env.h"
#include "executor/recovery/step_log.h"
#include "executor/recovery/trainer.h"
#include "models/files/checkpoint.h"
#include "proto/control.pb.h"

namespace podring {

// One job's training on one executor, through any number of groups. Its state is the trainer's
// arrays and a TrainState, and changes only by whole steps and whole validations. So wherever a
// group breaks, each executor has a state that the quiet run had too, and they are at most a step
// apart.
class TrainingLoop {
 public:
  // Without a `store`, checkpoints go to the driver.
  TrainingLoop(const proto::Fit& fit, int executor, std::unique_ptr<Trainer> trainer,
               std::unique_ptr<CheckpointStore> store, ExecutorEnv& env);

  // Without the port.
  proto::Halted Describe();

  absl::Status Restore(const proto::Restore& command);
  bool Save();  // Whether it has written a checkpoint, or sent one for want of a store.
  absl::StatusOr<proto::Fitted> Salvage();

  absl::StatusOr<proto::Fitted> Peek() { return Result(/*best=*/false); }

  // These train until the end or a pause, and give the command's answer.
  absl::StatusOr<proto::Report> Continue(const proto::Join& join, const ProcessGroup& group);
  absl::StatusOr<proto::Report> Resume(const proto::Resume& resume, const ProcessGroup& group);

 private:
  // What rank 0, whose clock decides, has all executors do after a step.
  enum Action { kNone, kAudit, kCheckpoint };

  int64_t steps() const { return train_state_.latest().steps(); }
  bool HasBestWeights() const { return selection_.keep_best() && train_state_.has_best(); }
  bool KeepsCheckpoints() const {
    return !checkpoints_.dir().empty() && !checkpoints_.provisional();
  }
  bool OwesValidation() const;
  bool OwesDecision() const;
  bool Finished() const;
  double ScoreOf(const proto::Totals& validation) const;
  bool IsBest(const proto::Totals& validation) const;
  Action DueAction();

  absl::Cord Snapshot(uint32_t crc32c);  // A view of the arrays.
  absl::Status Adopt(const Checkpoint& checkpoint);
  void SetRates(const proto::TrainState& train_state);
  bool Keep(uint32_t crc32c);
  bool SendSnapshot(uint32_t crc32c);

  absl::Status CatchUp(const proto::Join& join, const ProcessGroup& group);
  absl::StatusOr<proto::Report> Train(const ProcessGroup& group);
  absl::Status Step(const ProcessGroup& group);
  absl::Status Audit(const ProcessGroup& group, Action action);
  absl::Status EndEpoch(const ProcessGroup& group);
  void FollowPlateau(const proto::ProgressReport& epoch);
  proto::Report Pause();
  absl::StatusOr<proto::Report> Finish(const ProcessGroup& group);
  absl::StatusOr<proto::Fitted> Result(bool best);
  proto::ProgressReport WithRate(proto::ProgressReport progress_report);
  void Report(const ProcessGroup& group, const proto::ProgressReport& progress_report);

  const int executor_;
  const proto::TrainingSpec training_;
  const proto::Selection& selection_ = training_.selection();
  const proto::Fit::Pauses pauses_;
  const proto::CheckpointSpec checkpoints_;
  const proto::CheckpointHeader header_;
  const std::unique_ptr<Trainer> trainer_;
  const std::unique_ptr<CheckpointStore> store_;
  const int64_t state_bytes_;
  ExecutorEnv& env_;
  proto::TrainState train_state_;
  proto::Decisions decisions_;
  int64_t saved_decisions_ = 0;          // The steps through which a checkpoint has them.
  std::optional<absl::Time> paused_at_;  // While it waits for one, in a group that stands.

  int64_t joined_steps_ = 0;  // When the present group formed.
  absl::Time origin_;         // Of ProgressReport::seconds.
  absl::Time next_report_;
  absl::Time last_audit_;
  absl::Time last_checkpoint_;
  int64_t passes_ = 0;  // Since the last audit, like the next two.
  double pass_seconds_ = 0;
  StepLog step_log_;
};

}  // namespace podring

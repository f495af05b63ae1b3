#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "driver/coordination/executor_pool.h"
#include "models/files/checkpoint.h"
#include "proto/control.pb.h"

namespace podring {

struct Trained {
  proto::Fitted fitted;
  int recoveries = 0;  // Groups that ended by a loss or a failure.
  // Of the last group.
  bool shared_memory = false;
  int threads = 0;  // The fewest that any executor runs.
  proto::StepTimes times;
  std::vector<proto::StepTrace> traces;
};

struct Training {
  proto::Command fit;
  // That of the checkpoint to go on from, if there is one.
  proto::ProgressReport resumed;
  // The checkpoints' place, if the job has one and the executors do not write to it.
  CheckpointStore* store = nullptr;
  // Hears of each progress report at most once and in order, and of every epoch's end.
  std::function<void(const proto::ProgressReport&)> on_progress_report;
  // If the job fails, this gets its last good state, where there is any.
  std::function<void(const Trained&)> on_salvage;
  Observer* observer = nullptr;

  // Gives the paused state, even if that has to be computed again.
  using Peek = absl::FunctionRef<absl::StatusOr<proto::Fitted>()>;
  // Decides once for each of the command's pauses, and training waits for it. An error is the
  // job's.
  std::function<absl::StatusOr<proto::Decisions>(const proto::Paused&, Peek)> on_pause;
  proto::Decisions decided;  // Those of the checkpoint.
};

// Sees training through to its end, in one group after another.
//
// Whenever an executor comes or goes, a link fails or the replicas are better dealt anew, it halts
// all executors and learns how far each has got. Those that are to stay then form the next group,
// and take the newest state from one of them. If that state has been lost, one of them first goes
// back to a checkpoint. Since every state is one of the quiet run's, any of them will do for the
// result, and the choice decides only how much is repeated.
//
// A job with checkpoints that fails or is cancelled saves its last good state first.
absl::StatusOr<Trained> Supervise(ExecutorPool& pool, const Training& training);

}  // namespace podring

#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <vector>

#include "data/feed.h"
#include "executor/engine/optimizer.h"
#include "executor/ring/all_reduce.h"
#include "executor/runner.h"

namespace podring {

// One executor's share of a training step: its replicas' passes, the exchange and the update.
class Trainer {
 public:
  // `workspace` and `link` must outlive the trainer, which streams its data through all the memory
  // that the workspace has left.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(Workspace& workspace, Placement placement,
                                                         Link* link);

  const Schedule& schedule() const { return schedule_; }
  Runner& runner() { return *runner_; }
  int64_t gathered_samples() const { return gathered_samples_; }

  // Steps count from 0. Returns the global batch's mean loss times its samples. A step that fails
  // leaves the state as it was.
  absl::StatusOr<float> Step(int64_t step);

 private:
  Trainer(Workspace& workspace, const Schedule& schedule, std::unique_ptr<Runner> runner,
          Placement placement, Link* link);

  absl::Status RunReplica(int64_t step, int replica);
  void Commit(int64_t step, float gradient_scale);

  Schedule schedule_;
  std::span<float> state_;
  std::unique_ptr<Runner> runner_;
  RandomKey dropout_;
  RandomKey augmentation_;
  Range hosted_;
  // What each hosted replica puts into the all-reduce: its Score, and then its Pass::update.
  std::vector<std::span<float>> contributions_;
  AllReduce all_reduce_;
  Optimizer optimizer_;
  std::vector<const float*> updated_arrays_;  // The state and the optimizer's moments.
  Feed feed_;                                 // Last, as it takes the memory that the rest leave.
  int64_t gathered_samples_ = 0;
};

}  // namespace podring

#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "data/sampling/feed.h"
#include "executor/collective/all_reduce.h"
#include "executor/engine/optim/optimizer.h"
#include "executor/recovery/learner.h"
#include "executor/training/batch_totals.h"
#include "executor/training/runner.h"

namespace podring {

// One executor's share of a training step: its replicas' passes, the exchange and the update.
class Trainer {
 public:
  // `workspace` must outlive the trainer.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(Workspace& workspace);

  const Schedule& schedule() const { return schedule_; }
  Runner& runner() { return *runner_; }
  std::vector<std::span<float>> moments() const { return optimizer_.moments(); }
  // What Place takes of the workspace's spare memory. It streams the data through all the rest.
  int64_t bytes_per_replica() const;

  // As in Learner.
  void Place(const Ring& ring);
  absl::StatusOr<Learner::Outcome> Step(int64_t step, int signal = 0);

 private:
  using Clock = std::chrono::steady_clock;

  // What depends on the replicas that this executor hosts.
  struct Station {
    Station(Workspace& workspace, const Plan& plan, Ring ring);

    Ring ring;
    Range hosted;
    Arena arena;
    // What each hosted replica puts into the all-reduce: a few figures, and then its Pass::update.
    std::vector<std::span<float>> contributions;
    AllReduce all_reduce;
    Feed feed;
  };

  Trainer(Workspace& workspace, const Schedule& schedule, std::unique_ptr<Runner> runner);

  Pass PassOf(int64_t step, int replica);
  RandomKey AugmentationOf(int64_t step, int replica) const;
  absl::Status MeasureTotals(int64_t step, Learner::Outcome& outcome);
  absl::Status RunReplica(int64_t step, int replica, int signal, Learner::Outcome& outcome);
  double Lap();  // The seconds since the last.
  void Commit(int64_t step, float gradient_scale);

  Workspace& workspace_;
  Schedule schedule_;
  std::unique_ptr<Runner> runner_;
  BatchTotals totals_;
  RandomKey dropout_;
  RandomKey augmentation_;
  Optimizer optimizer_;
  std::vector<const float*> updated_arrays_;  // The state and the optimizer's moments.
  std::optional<Station> station_;
  Clock::time_point last_lap_;
};

}  // namespace podring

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
#include "executor/recovery/trainer.h"
#include "executor/training/batch_totals.h"
#include "executor/training/compiled_model.h"

namespace podring {

// One executor's share of a training step: its replicas' passes, the exchange and the update.
class TrainStep {
 public:
  // `workspace` must outlive it.
  static absl::StatusOr<std::unique_ptr<TrainStep>> Create(Workspace& workspace);

  const EpochPlan& epoch_plan() const { return epoch_plan_; }
  CompiledModel& compiled() { return *compiled_; }
  std::vector<std::span<float>> moments() const { return optimizer_.moments(); }
  // What Place takes of the workspace's spare memory. It streams the data through all the rest.
  int64_t bytes_per_replica() const;

  // As in Trainer.
  void Place(const Ring& ring);
  absl::StatusOr<Trainer::Outcome> Step(int64_t step, int signal = 0);

 private:
  using Clock = std::chrono::steady_clock;

  // What depends on the replicas that this executor hosts.
  struct Placement {
    Placement(Workspace& workspace, const Plan& plan, Ring ring);

    Ring ring;
    Range hosted;
    Arena arena;
    // What each hosted replica puts into the all-reduce: a few figures, and then its Pass::update.
    std::vector<std::span<float>> contributions;
    AllReduce all_reduce;
    Feed feed;
  };

  TrainStep(Workspace& workspace, const EpochPlan& epoch_plan,
            std::unique_ptr<CompiledModel> compiled);

  Pass PassOf(int64_t step, int replica);
  RandomKey AugmentationOf(int64_t step, int replica) const;
  absl::Status MeasureTotals(int64_t step, Trainer::Outcome& outcome);
  absl::Status RunReplica(int64_t step, int replica, int signal, Trainer::Outcome& outcome);
  double Lap();  // The seconds since the last.
  void Commit(int64_t step, float gradient_scale);

  Workspace& workspace_;
  EpochPlan epoch_plan_;
  std::unique_ptr<CompiledModel> compiled_;
  BatchTotals totals_;
  RandomKey dropout_;
  RandomKey augmentation_;
  Optimizer optimizer_;
  std::vector<const float*> updated_arrays_;  // The state and the optimizer's moments.
  std::optional<Placement> placement_;
  Clock::time_point last_lap_;
};

}  // namespace podring

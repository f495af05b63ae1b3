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
  static absl::StatusOr<std::unique_ptr<TrainStep>> Create(
      Workspace& workspace, const Optimizer::EarlierSteps& earlier_steps = {});

  const EpochPlan& epoch_plan() const { return epoch_plan_; }
  CompiledModel& compiled() { return *compiled_; }
  Optimizer& optimizer() { return optimizer_; }
  // What Place takes of the workspace's spare memory. It streams the data through all the rest.
  int64_t bytes_per_replica() const;
  int64_t bytes_for_exchange() const;  // Whatever its replicas.

  // As in Trainer.
  void Place(const ProcessGroup& group);
  absl::StatusOr<Trainer::Outcome> Step(int64_t step, int signal = 0);

 private:
  using Clock = std::chrono::steady_clock;

  // What depends on the replicas that this executor hosts.
  struct Placement {
    Placement(TrainStep& step, ProcessGroup group);

    ProcessGroup group;
    Range hosted;
    Arena arena;
    // What each hosted replica puts into the all-reduce: a few figures, and then its Pass::update.
    std::vector<std::span<float>> contributions;
    AllReduce all_reduce;
    Feed feed;
  };

  TrainStep(Workspace& workspace, const EpochPlan& epoch_plan,
            std::unique_ptr<CompiledModel> compiled, int tile, bool tiled,
            const Optimizer::EarlierSteps& earlier_steps);

  std::vector<std::span<float>> AllocateContributions(int64_t count, Arena& arena) const;
  std::vector<Segment> Exchanged() const;
  Pass PassOf(int64_t step, int replica);
  RandomKey AugmentationOf(int64_t step, int replica) const;
  absl::Status MeasureTotals(int64_t step, Trainer::Outcome& outcome);
  absl::Status RunReplica(int64_t step, int replica, int signal, Trainer::Outcome& outcome);
  // Both ways, for some of a replica's samples. `completed` is as for Plan::Backward.
  absl::Status RunTile(std::span<const Sample> samples, RandomKey augmentation, Pass pass,
                       std::span<float> contribution, Trainer::Outcome& outcome,
                       absl::FunctionRef<void(int64_t)> completed);
  double Lap();  // The seconds since the last.
  void Commit(int64_t step, float gradient_scale);

  Workspace& workspace_;
  EpochPlan epoch_plan_;
  std::unique_ptr<CompiledModel> compiled_;
  BatchTotals totals_;
  int64_t earlier_steps_;  // The draws go on from those of earlier jobs.
  RandomKey dropout_;
  RandomKey augmentation_;
  int64_t contribution_floats_;
  int tile_;
  std::span<float> tile_update_;  // For a replica's passes after its first.
  Optimizer optimizer_;
  std::optional<RowSum> row_sum_;             // If the model has large embedding tables.
  std::vector<const float*> updated_arrays_;  // The state and the optimizer's moments.
  std::optional<Placement> placement_;
  Clock::time_point last_lap_;
};

}  // namespace podring

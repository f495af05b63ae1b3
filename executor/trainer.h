#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <vector>

#include "data/feed.h"
#include "executor/ring/all_reduce.h"
#include "executor/runner.h"

namespace podring {

// One executor's share of a training step: its replicas' passes, the exchange and the update.
class Trainer {
 public:
  // `data` and `link` must outlive the trainer.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(const proto::Fit& fit,
                                                         const LoadedData& data,
                                                         const Resources& resources,
                                                         Placement placement, Link* link);

  const Schedule& schedule() const { return feed_.schedule(); }
  std::span<const float> state() const { return runner_->state(); }
  int64_t gathered_samples() const { return gathered_samples_; }

  // Steps count from 0. Returns the loss, summed over the global batch. A step that fails leaves
  // the state as it was.
  absl::StatusOr<float> Step(int64_t step);

 private:
  Trainer(std::unique_ptr<Runner> runner, const proto::TrainingSpec& training,
          const LoadedData& data, Placement placement, Link* link);

  void RunReplica(int64_t step, int replica);
  void Commit(int64_t step);

  std::unique_ptr<Runner> runner_;
  RandomKey dropout_;
  Range hosted_;
  // What each hosted replica puts into the all-reduce: its loss, and then its Pass::update.
  std::vector<std::span<float>> contributions_;
  AllReduce all_reduce_;
  std::unique_ptr<Optimizer> optimizer_;
  std::vector<const float*> updated_arrays_;  // The state and the optimizer's moments.
  Feed feed_;                                 // Last, as it takes the memory that the rest leave.
  int64_t gathered_samples_ = 0;
};

}  // namespace podring

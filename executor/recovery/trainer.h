#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "common/rate_changes.h"
#include "data/sampling/sampler.h"
#include "executor/collective/process_group.h"
#include "executor/recovery/barrier.h"
#include "models/files/checkpoint.h"
#include "proto/control.pb.h"

namespace podring {

// The arithmetic of training, apart from when and with whom it is done.
class Trainer {
 public:
  struct Outcome {
    float loss_sum = 0;   // The global batch's mean loss times its samples.
    int64_t samples = 0;  // That all replicas took.
    int64_t correct = 0;  // Of those, as in a ProgressReport.
    int signal = 0;       // The sum of all executors'.
    // The passes that this executor ran, and their time without any wait for the others.
    int passes = 0;
    double pass_seconds = 0;
    // The step's time in three parts. The all-reduce's includes its waits.
    double data_seconds = 0;
    double compute_seconds = 0;
    double ring_seconds = 0;
    std::optional<proto::StepTrace> trace;
  };

  virtual ~Trainer() = default;

  virtual const EpochPlan& epoch_plan() const = 0;
  virtual bool validates() const = 0;
  virtual int most_replicas() const = 0;

  // All that later steps and the result depend on, in the order of a checkpoint.
  virtual FloatArrays arrays() = 0;
  // Those of the steps that have been taken count as part of the state, so set them before Adopt.
  virtual RateChanges& rates() = 0;
  // What the schedules make of each of those rates.
  virtual std::vector<double> RateFactorsAt(int64_t step) const = 0;
  // Takes the arrays from a checkpoint of `job`. One that fails leaves them as they were.
  virtual absl::Status Adopt(const Checkpoint& checkpoint, const proto::JobIdentity& job) {
    return checkpoint.CopyTo(arrays(), job);
  }

  // Step and Validate use this group from now on. All of its executors must call them in one order.
  virtual void Place(const ProcessGroup& group) = 0;

  // Steps count from 0. One that fails leaves the arrays as they were. `signal` is a small number
  // that rides along with the gradient.
  virtual absl::StatusOr<Outcome> Step(int64_t step, int signal) = 0;

  // Every executor gets the same scores. It passes the barrier before it gathers them.
  virtual absl::StatusOr<proto::Totals> Validate(Barrier barrier) = 0;

  virtual bool WeightsAreFinite() const = 0;

  // Copies the weights into an array of their own. Only for a job that keeps the best.
  virtual void KeepAsBest() = 0;

  // The state after `steps`, with the present weights or the kept ones.
  virtual absl::StatusOr<proto::Fitted> Result(bool kept, int64_t steps) = 0;
};

}  // namespace podring

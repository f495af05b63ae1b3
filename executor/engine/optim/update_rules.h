// What each parameter group's optimizer does in each step.
#pragma once

#include <cstdint>

#include "common/rate_changes.h"
#include "executor/engine/kernels/kernels.h"
#include "executor/engine/optim/rate_schedule.h"
#include "models/graph/model.h"
#include "proto/job.pb.h"

namespace podring {

// One of torch.optim's or Keras's optimizers, with the settings and the schedule of one parameter
// group.
class UpdateRule {
 public:
  // The parameters that are updated alike.
  struct Key {
    int group = 0;              // Its place in a RateChange.
    int64_t earlier_steps = 0;  // That they have taken before this job.

    auto operator<=>(const Key&) const = default;
  };

  // `rates` must outlive it.
  UpdateRule(const proto::TrainingSpec& training, Key key, int64_t steps_per_epoch,
             const RateChanges& rates);

  const Key& key() const { return key_; }
  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  proto::OptimizerSpec::Kind kind() const { return settings().kind(); }
  const proto::OptimizerSpec& settings() const { return group_.settings(); }  // All of them.
  bool has_mean() const;
  bool has_square() const { return kind() != proto::OptimizerSpec::SGD; }
  // Whether a step changes the rows of a table that it has no gradient for.
  bool moves_idle_rows() const;

  // What the schedules make of the learning rate. Steps count from 0.
  double FactorAt(int64_t step) const;
  // The gradient is what the kernel gets, times `scale`.
  kernels::UpdateArgs ArgsAt(int64_t step, float scale, bool for_table) const;

 private:
  kernels::SgdArgs SgdAt(double rate, double momentum, float scale) const;
  kernels::RmsPropArgs RmsPropAt(double rate, double momentum, float scale) const;
  kernels::AdamArgs AdamAt(int64_t steps, double rate, double beta1, float scale,
                           bool for_table) const;

  Key key_;
  proto::ParameterGroup group_;
  RateSchedule schedule_;
  int64_t steps_per_epoch_;
  const RateChanges* rates_;
};

// The place in the state from which embedding tables have rows for their gradients. A small table's
// dense gradient costs no more, unless the optimizer asks which rows were touched.
int64_t DenseEnd(const Model& model, const proto::TrainingSpec& training);

}  // namespace podring

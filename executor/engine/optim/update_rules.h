// What each parameter group's optimizer does in each step.
#pragma once

#include <cstdint>
#include <vector>

#include "executor/engine/kernels/kernels.h"
#include "models/graph/model.h"
#include "proto/job.pb.h"

namespace podring {

// One of torch.optim's optimizers, with the settings and the schedule of one parameter group.
class UpdateRule {
 public:
  UpdateRule(const proto::TrainingSpec& training, proto::ParameterGroup group,
             int64_t steps_per_epoch);

  proto::OptimizerSpec::Kind kind() const { return settings().kind(); }
  const proto::OptimizerSpec& settings() const { return group_.settings(); }  // All of them.
  bool has_mean() const;
  bool has_square() const { return kind() != proto::OptimizerSpec::SGD; }
  // Whether a step changes the rows of a table that it has no gradient for.
  bool moves_idle_rows() const;

  // Steps count from 0. The gradient is what the kernel gets, times `scale`.
  kernels::UpdateArgs ArgsAt(int64_t step, float scale, bool for_table) const;

 private:
  proto::ParameterGroup group_;
  proto::ScheduleSpec schedule_;
  int epochs_;
  int64_t steps_per_epoch_;
};

// The first is for the parameters that no group's pattern matches.
std::vector<UpdateRule> UpdateRules(const proto::TrainingSpec& training, int64_t steps_per_epoch);
int RuleOf(const proto::TrainingSpec& training, const Model& model, const Variable& variable);

// The place in the state from which embedding tables have rows for their gradients. A small table's
// dense gradient costs no more, unless the optimizer asks which rows were touched.
int64_t DenseEnd(const Model& model, const proto::TrainingSpec& training);

}  // namespace podring

// A row that a step does not touch still moves, by its momentum and by weight decay. This keeps
// what it takes to do many such steps at once, when the row is next needed.
//
// Under SGD and RMSprop they are linear in the weight and its velocity. Under Adam, step k adds
//   -step_size_k * M_k * m / (b_k * sqrt(v) + epsilon),
// where M_k and b_k depend on the schedule alone. With y_k = 1 - b_k / b_1 that is a geometric
// series in y_k * z, as kernels::IdleSteps has z. M_k dies out long before y_k nears 1, so a few
// terms give the sum over all steps. Where they do not, as in the first steps of a job, or where
// decay is coupled to an adaptive rate, the kernels replay the steps one by one.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "executor/engine/kernels/kernels.h"
#include "executor/engine/optim/update_rules.h"

namespace podring {

// The steps of one parameter group since the start of a window. All rows catch up at its end, which
// bounds the work for one row, and the memory here. No window spans two epochs, so a job that ends
// after an epoch hands on just the state that a longer one has there.
class IdleWindow {
 public:
  explicit IdleWindow(const UpdateRule& rule);

  int length() const { return static_cast<int>(history_.size()); }
  const kernels::RowRule& rule() const { return rule_; }

  // Goes to the state after this many steps of the job.
  void Seek(int64_t steps);
  // Sets the update of the rows that the next step touches.
  void Begin(const kernels::UpdateArgs& args) { rule_.now = args; }
  // Counts that step as done.
  void End();

 private:
  // Some idle steps, in the precision that adding to them needs.
  struct Run {
    kernels::IdleTerms<double> terms = {.ww = 1, .mm = 1, .vv = 1, .epsilon = 1, .exact = true};
    double root = 1;       // Of vv.
    double remainder = 0;  // Of the series.
  };

  // Returns whether the series has changed.
  static bool Extend(const kernels::UpdateArgs& args, Run& run);
  void Publish(int from, bool with_series);
  static bool HasClosedForm(kernels::UpdateArgs args);

  const UpdateRule& source_;
  std::vector<kernels::UpdateArgs> history_;
  std::vector<kernels::IdleSteps> idle_;  // Empty if there is no closed form.
  std::vector<Run> runs_;
  kernels::RowRule rule_ = {};
};

}  // namespace podring

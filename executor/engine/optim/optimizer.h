#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/range.h"
#include "executor/engine/optim/table_optimizer.h"

namespace podring {

// A job's optimizers, with their parameter groups, their schedules and clip_grad_norm_.
//
// A step hands over the dense gradient in aligned ranges, which are the same in every step. Threads
// may hand over different ranges at once.
class Optimizer {
 public:
  // By parameter: how many steps it has taken in earlier jobs, if any.
  using EarlierSteps = std::map<std::string, int64_t>;

  Optimizer(const proto::TrainingSpec& training, const Model& model, int64_t steps_per_epoch,
            proto::Isa isa, float* state, Arena& arena, Workers& workers,
            const EarlierSteps& earlier_steps = {});
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  // Those of steps that have been taken must stay as they were.
  RateChanges& rates() { return rates_; }
  // What the schedules make of each of the rates.
  std::vector<double> FactorsAt(int64_t step) const;

  // Of a trained parameter that is not empty.
  const UpdateRule& RuleOf(const Variable& parameter) const;
  kernels::Optimized ArraysAt(int64_t place, const UpdateRule& rule) const;

  // Its own arrays, laid out like the state.
  std::vector<std::span<float>> moments() const;
  // Gives them their values before the first step.
  void Reset();
  TableOptimizer& tables() { return *tables_; }

  // If so, each range must be measured before the step begins.
  bool clips() const { return max_norm_ > 0; }
  void Measure(Range range, const float* gradient);

  // Updates the tables. Steps count from 0. The gradient is what is handed over, times `scale`.
  void BeginStep(int64_t step, float scale, SummedRows rows);
  void Update(Range range, const float* gradient) const;

 private:
  // Neighbouring parameters of one group.
  struct Run {
    int64_t end;
    int rule;
  };

  std::span<float> AllocateMoment(bool (UpdateRule::*needs)() const, Arena& arena) const;

  const kernels::Table& kernels_;
  double max_norm_;
  RateChanges rates_;
  // One for each rate, and then those for parameters that have been trained before.
  std::vector<UpdateRule> rules_;
  std::vector<kernels::UpdateArgs> args_;  // This step's, by rule.
  std::vector<Run> runs_;
  float* state_;
  std::span<float> mean_;  // The velocity, or Adam's first moment.
  std::span<float> square_;
  // Each range's, in a place of its own, so that their sum has one order whoever measures first.
  std::span<float> norms_;
  std::optional<TableOptimizer> tables_;
};

}  // namespace podring

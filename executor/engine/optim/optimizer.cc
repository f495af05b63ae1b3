#include "executor/engine/optim/optimizer.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "executor/engine/kernels/dispatch.h"
#include "models/graph/parameter_groups.h"

namespace podring {

Optimizer::Optimizer(const proto::TrainingSpec& training, const Model& model,
                     int64_t steps_per_epoch, proto::Isa isa, float* state, Arena& arena,
                     Workers& workers, const EarlierSteps& earlier_steps)
    : kernels_(WidestKernels(isa)),
      max_norm_(training.max_gradient_norm()),
      rates_{{0, FirstRates(training)}},
      state_(state) {
  const auto rule_for = [&](UpdateRule::Key key) {
    const auto index = std::ranges::find(rules_, key, &UpdateRule::key) - rules_.begin();
    if (index == std::ssize(rules_)) rules_.emplace_back(training, key, steps_per_epoch, rates_);
    return static_cast<int>(index);
  };
  for (int group = 0; group <= training.optimizer().groups_size(); ++group) rule_for({group});
  std::map<int64_t, int> rule_by_end;
  for (const Variable& variable : model.variables()) {
    if (!variable.trained() || variable.range.empty()) continue;
    const auto earlier = earlier_steps.find(variable.name);
    rule_by_end[RoundUp(variable.range.end, kStateAlignment)] =
        rule_for({.group = GroupOf(training.optimizer(), model.declaration(variable)) + 1,
                  .earlier_steps = earlier == earlier_steps.end() ? 0 : earlier->second});
  }
  args_.resize(rules_.size());
  for (const auto [end, rule] : rule_by_end) {
    if (!runs_.empty() && runs_.back().rule == rule) runs_.pop_back();
    runs_.push_back({.end = end, .rule = rule});
  }
  mean_ = AllocateMoment(&UpdateRule::has_mean, arena);
  square_ = AllocateMoment(&UpdateRule::has_square, arena);

  const int64_t dense_end = DenseEnd(model, training);
  if (clips()) norms_ = arena.Allocate(RoundUp(dense_end / kStateAlignment, kStateAlignment));
  std::vector<TableOptimizer::Table> tables;
  for (const Variable* table : model.tables()) {
    if (table->range.begin < dense_end) continue;
    const UpdateRule& rule = RuleOf(*table);
    tables.push_back(
        {.variable = table, .rule = &rule, .rows = ArraysAt(table->range.begin, rule)});
  }
  tables_.emplace(tables, kernels_, arena, workers);
}

// One optimizer's moments span all parameters. Those of several end with the last that needs them,
// since tables come last and often have a leaner optimizer.
std::span<float> Optimizer::AllocateMoment(bool (UpdateRule::*needs)() const, Arena& arena) const {
  const bool several =
      std::ranges::count(rules_, rules_[0].kind(), &UpdateRule::kind) < std::ssize(rules_);
  int64_t floats = 0;
  for (const Run& run : runs_) {
    if (several ? (rules_[run.rule].*needs)() : std::ranges::any_of(rules_, needs))
      floats = run.end;
  }
  return arena.Allocate(floats);
}

std::vector<double> Optimizer::FactorsAt(int64_t step) const {
  std::vector<double> factors(RatesAt(rates_, step).size());
  for (size_t i = 0; i < factors.size(); ++i) factors[i] = rules_[i].FactorAt(step);
  return factors;
}

const UpdateRule& Optimizer::RuleOf(const Variable& parameter) const {
  return rules_[std::ranges::upper_bound(runs_, parameter.range.begin, {}, &Run::end)->rule];
}

kernels::Optimized Optimizer::ArraysAt(int64_t place, const UpdateRule& rule) const {
  return {.weights = state_ + place,
          .mean = rule.has_mean() ? &mean_[place] : nullptr,
          .square = rule.has_square() ? &square_[place] : nullptr};
}

std::vector<std::span<float>> Optimizer::moments() const {
  std::vector<std::span<float>> arrays = {mean_, square_};
  std::erase_if(arrays, [](std::span<float> array) { return array.empty(); });
  return arrays;
}

void Optimizer::Reset() {
  for (int64_t first = 0; const Run& run : runs_) {
    const auto value = static_cast<float>(rules_[run.rule].settings().initial_accumulator());
    if (value != 0) std::fill(square_.begin() + first, square_.begin() + run.end, value);
    first = run.end;
  }
}

void Optimizer::Measure(Range range, const float* gradient) {
  norms_[range.begin / kStateAlignment] = kernels_.gradient_norm(gradient, range.size());
}

void Optimizer::BeginStep(int64_t step, float scale, SummedRows rows) {
  if (clips()) {
    constexpr double kNormEpsilon = 1e-6;
    float dense = kernels_.gradient_norm(norms_.data(), std::ssize(norms_));
    if (!rows.offsets.empty()) {
      dense = static_cast<float>(std::sqrt(double{dense} * dense + tables_->SquaredNorm(rows)));
    }
    const double norm = scale * dense;
    scale *= static_cast<float>(std::min(max_norm_ / (norm + kNormEpsilon), 1.0));
  }
  for (size_t i = 0; i < rules_.size(); ++i)
    args_[i] = rules_[i].ArgsAt(step, scale, /*for_table=*/false);
  tables_->Step(step, scale, rows);
}

void Optimizer::Update(Range range, const float* gradient) const {
  auto run = std::ranges::upper_bound(runs_, range.begin, {}, &Run::end);
  for (int64_t first = range.begin; first < range.end; first = run++->end) {
    kernels_.update(args_[run->rule], gradient + (first - range.begin),
                    std::min(run->end, range.end) - first, ArraysAt(first, rules_[run->rule]));
  }
}

}  // namespace podring

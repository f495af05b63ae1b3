#include "executor/engine/optim/optimizer.h"

#include <absl/types/span.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "executor/engine/kernels/dispatch.h"
#include "executor/engine/optim/rate_schedule.h"
#include "models/graph/parameter_groups.h"

namespace podring {
namespace {

using proto::OptimizerSpec;

// The group's own settings over the optimizer's, and those over torch.optim's defaults.
proto::ParameterGroup WithEverySetting(proto::ParameterGroup group,
                                       const OptimizerSpec& optimizer) {
  OptimizerSpec settings;
  settings.set_beta1(0.9);
  settings.set_beta2(optimizer.kind() == OptimizerSpec::RMSPROP ? 0.99 : 0.999);
  settings.set_epsilon(1e-8);
  settings.MergeFrom(optimizer);
  settings.MergeFrom(group.settings());
  *group.mutable_settings() = settings;
  return group;
}

// A table's last entry holds from then on.
double InEpoch(absl::Span<const double> table, int64_t epoch, double otherwise) {
  return table.empty() ? otherwise : table[std::min(epoch, std::ssize(table) - 1)];
}

}  // namespace

Optimizer::Optimizer(const proto::TrainingSpec& training, const Model& model,
                     int64_t steps_per_epoch, proto::Isa isa, Arena& arena)
    : kernels_(WidestKernels(isa)),
      kind_(training.optimizer().kind()),
      schedule_(training.schedule()),
      epochs_(training.epochs()),
      steps_per_epoch_(steps_per_epoch),
      max_norm_(training.max_gradient_norm()),
      floats_(model.parameters().end) {
  OptimizerSpec common = training.optimizer();
  common.clear_groups();
  groups_.push_back({.spec = WithEverySetting({}, common)});
  for (const proto::ParameterGroup& group : training.optimizer().groups()) {
    groups_.push_back({.spec = WithEverySetting(group, common)});
  }

  std::map<int64_t, int> group_by_end;
  for (const Variable& variable : model.variables()) {
    if (!variable.trained() || variable.range.empty()) continue;
    group_by_end[RoundUp(variable.range.end, kStateAlignment)] =
        GroupOf(training.optimizer(), model.declaration(variable)) + 1;
  }
  for (const auto [end, group] : group_by_end) {
    if (!runs_.empty() && runs_.back().group == group) runs_.pop_back();
    runs_.push_back({.end = end, .group = group});
  }

  const auto has_momentum = [](const Group& group) {
    return group.spec.settings().momentum() != 0 || !group.spec.momenta().empty() ||
           group.spec.has_momentum_curve();
  };
  const bool adam = kind_ == OptimizerSpec::ADAM || kind_ == OptimizerSpec::ADAMW;
  if (adam || std::ranges::any_of(groups_, has_momentum)) mean_ = arena.Allocate(floats_).data();
  if (kind_ != OptimizerSpec::SGD) square_ = arena.Allocate(floats_).data();
  if (clips()) norms_ = arena.Allocate(RoundUp(floats_ / kStateAlignment, kStateAlignment));
}

std::vector<std::span<float>> Optimizer::moments() const {
  std::vector<std::span<float>> arrays;
  for (float* array : {mean_, square_}) {
    if (array != nullptr) arrays.emplace_back(array, floats_);
  }
  return arrays;
}

void Optimizer::Measure(Range range, const float* gradient) {
  norms_[range.begin / kStateAlignment] = kernels_.gradient_norm(gradient, range.size());
}

void Optimizer::BeginStep(int64_t step, float scale) {
  if (clips()) {
    constexpr double kNormEpsilon = 1e-6;
    const double norm = scale * kernels_.gradient_norm(norms_.data(), std::ssize(norms_));
    scale *= static_cast<float>(std::min(max_norm_ / (norm + kNormEpsilon), 1.0));
  }
  const double rate_factor = RateFactor(schedule_, step, steps_per_epoch_, epochs_);
  for (Group& group : groups_) SetArgs(group, step, rate_factor, scale);
}

// As in PyTorch, the scalars are worked out in double precision and rounded once.
void Optimizer::SetArgs(Group& group, int64_t step, double rate_factor, float scale) const {
  const OptimizerSpec& settings = group.spec.settings();
  const int64_t epoch = step / steps_per_epoch_;
  const double rate =
      settings.learning_rate() * rate_factor *
      ValueAt(group.spec.rate_curve(), step, InEpoch(group.spec.rate_factors(), epoch, 1));
  const auto scheduled_momentum = [&](double otherwise) {
    return ValueAt(group.spec.momentum_curve(), step,
                   InEpoch(group.spec.momenta(), epoch, otherwise));
  };
  const double momentum = scheduled_momentum(settings.momentum());
  const double decay = settings.weight_decay();
  const double beta2 = settings.beta2();
  if (kind_ == OptimizerSpec::SGD) {
    group.sgd = {.gradient_scale = scale,
                 .learning_rate = static_cast<float>(rate),
                 .momentum = static_cast<float>(momentum),
                 .weight_decay = static_cast<float>(decay),
                 .nesterov = settings.nesterov()};
  } else if (kind_ == OptimizerSpec::RMSPROP) {
    group.rms_prop = {.gradient_scale = scale,
                      .learning_rate = static_cast<float>(rate),
                      .momentum = static_cast<float>(momentum),
                      .weight_decay = static_cast<float>(decay),
                      .alpha = static_cast<float>(beta2),
                      .one_minus_alpha = static_cast<float>(1 - beta2),
                      .epsilon = static_cast<float>(settings.epsilon())};
  } else {
    const bool decoupled = kind_ == OptimizerSpec::ADAMW;
    const double beta1 = scheduled_momentum(settings.beta1());
    const auto correction = [&](double beta) { return 1 - std::pow(beta, step + 1); };
    group.adam = {.gradient_scale = scale,
                  .coupled_decay = static_cast<float>(decoupled ? 0 : decay),
                  .shrink = static_cast<float>(decoupled ? 1 - rate * decay : 1),
                  .one_minus_beta1 = static_cast<float>(1 - beta1),
                  .beta2 = static_cast<float>(beta2),
                  .one_minus_beta2 = static_cast<float>(1 - beta2),
                  .step_size = static_cast<float>(rate / correction(beta1)),
                  .second_correction_root = static_cast<float>(std::sqrt(correction(beta2))),
                  .epsilon = static_cast<float>(settings.epsilon())};
  }
}

void Optimizer::Update(Range range, const float* gradient, float* state) const {
  auto run = std::ranges::upper_bound(runs_, range.begin, {}, &Run::end);
  for (int64_t first = range.begin; first < range.end; first = run++->end) {
    const Group& group = groups_[run->group];
    const float* from = gradient + (first - range.begin);
    const int64_t floats = std::min(run->end, range.end) - first;
    const auto velocity = [&](float momentum) { return momentum != 0 ? mean_ + first : nullptr; };
    if (kind_ == OptimizerSpec::SGD) {
      kernels_.sgd(group.sgd, from, floats, velocity(group.sgd.momentum), state + first);
    } else if (kind_ == OptimizerSpec::RMSPROP) {
      kernels_.rms_prop(group.rms_prop, from, floats, velocity(group.rms_prop.momentum),
                        square_ + first, state + first);
    } else {
      kernels_.adam(group.adam, from, floats, mean_ + first, square_ + first, state + first);
    }
  }
}

}  // namespace podring

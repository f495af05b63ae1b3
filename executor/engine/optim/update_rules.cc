#include "executor/engine/optim/update_rules.h"

#include <absl/types/span.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "executor/engine/optim/rate_schedule.h"
#include "models/graph/parameter_groups.h"

namespace podring {
namespace {

using proto::OptimizerSpec;

// A table's last entry holds from then on.
double InEpoch(absl::Span<const double> table, int64_t epoch, double otherwise) {
  return table.empty() ? otherwise : table[std::min(epoch, std::ssize(table) - 1)];
}

}  // namespace

// The group's own settings go over the optimizer's, and those over torch.optim's defaults.
UpdateRule::UpdateRule(const proto::TrainingSpec& training, proto::ParameterGroup group,
                       int64_t steps_per_epoch)
    : group_(std::move(group)),
      schedule_(training.schedule()),
      epochs_(training.epochs()),
      steps_per_epoch_(steps_per_epoch) {
  const OptimizerSpec own = SettingsOf(training.optimizer(), group_);
  OptimizerSpec& settings = *group_.mutable_settings();
  settings.set_beta1(0.9);
  settings.set_beta2(own.kind() == OptimizerSpec::RMSPROP ? 0.99 : 0.999);
  settings.set_epsilon(1e-8);
  settings.MergeFrom(own);
}

bool UpdateRule::has_mean() const {
  return IsAdam(kind()) || settings().momentum() != 0 || !group_.momenta().empty() ||
         group_.has_momentum_curve();
}

bool UpdateRule::moves_idle_rows() const {
  if (kind() == OptimizerSpec::SPARSE_ADAM) return false;
  return has_mean() || settings().weight_decay() != 0 || kind() == OptimizerSpec::RMSPROP;
}

// As in PyTorch, the scalars are worked out in double precision and rounded once.
kernels::UpdateArgs UpdateRule::ArgsAt(int64_t step, float scale, bool for_table) const {
  const int64_t epoch = step / steps_per_epoch_;
  const double rate = settings().learning_rate() *
                      RateFactor(schedule_, step, steps_per_epoch_, epochs_) *
                      ValueAt(group_.rate_curve(), step, InEpoch(group_.rate_factors(), epoch, 1));
  const auto scheduled_momentum = [&](double otherwise) {
    return ValueAt(group_.momentum_curve(), step, InEpoch(group_.momenta(), epoch, otherwise));
  };
  const double momentum = scheduled_momentum(settings().momentum());
  const double decay = settings().weight_decay();
  const double beta2 = settings().beta2();
  if (kind() == OptimizerSpec::SGD) {
    return {.kind = kernels::UpdateArgs::kSgd,
            .sgd = {.gradient_scale = scale,
                    .learning_rate = static_cast<float>(rate),
                    .momentum = static_cast<float>(momentum),
                    .weight_decay = static_cast<float>(decay),
                    .nesterov = settings().nesterov()}};
  }
  if (!IsAdam(kind())) {
    const bool sums = kind() == OptimizerSpec::ADAGRAD;
    return {.kind = kernels::UpdateArgs::kRmsProp,
            .rms_prop = {
                .gradient_scale = scale,
                .learning_rate = static_cast<float>(rate / (1 + step * settings().rate_decay())),
                .momentum = static_cast<float>(momentum),
                .weight_decay = static_cast<float>(decay),
                .alpha = static_cast<float>(sums ? 1 : beta2),
                .one_minus_alpha = static_cast<float>(sums ? 1 : 1 - beta2),
                .epsilon = static_cast<float>(settings().epsilon())}};
  }
  const bool decoupled = kind() == OptimizerSpec::ADAMW;
  const double beta1 = scheduled_momentum(settings().beta1());
  const auto correction = [&](double beta) { return 1 - std::pow(beta, step + 1); };
  // SparseAdam adds epsilon before it corrects the second moment.
  const bool sparse = for_table && kind() == OptimizerSpec::SPARSE_ADAM;
  const double root = std::sqrt(correction(beta2));
  return {.kind = kernels::UpdateArgs::kAdam,
          .adam = {.gradient_scale = scale,
                   .coupled_decay = static_cast<float>(decoupled ? 0 : decay),
                   .shrink = static_cast<float>(decoupled ? 1 - rate * decay : 1),
                   .one_minus_beta1 = static_cast<float>(1 - beta1),
                   .beta2 = static_cast<float>(beta2),
                   .one_minus_beta2 = static_cast<float>(1 - beta2),
                   .step_size = static_cast<float>(rate * (sparse ? root : 1) / correction(beta1)),
                   .second_correction_root = static_cast<float>(sparse ? 1 : root),
                   .epsilon = static_cast<float>(settings().epsilon())}};
}

std::vector<UpdateRule> UpdateRules(const proto::TrainingSpec& training, int64_t steps_per_epoch) {
  std::vector<UpdateRule> rules = {UpdateRule(training, {}, steps_per_epoch)};
  for (const proto::ParameterGroup& group : training.optimizer().groups()) {
    rules.emplace_back(training, group, steps_per_epoch);
  }
  return rules;
}

int RuleOf(const proto::TrainingSpec& training, const Model& model, const Variable& variable) {
  return GroupOf(training.optimizer(), model.declaration(variable)) + 1;
}

int64_t DenseEnd(const Model& model, const proto::TrainingSpec& training) {
  constexpr int64_t kSmallFloats = 1 << 13;
  if (training.engine() == proto::TrainingSpec::TORCH) return model.parameters().end;
  for (const Variable* table : model.tables()) {
    const auto kind = KindFor(training.optimizer(), model.declaration(*table));
    if (table->range.size() > kSmallFloats || kind == OptimizerSpec::SPARSE_ADAM) {
      return table->range.begin;
    }
  }
  return model.parameters().end;
}

}  // namespace podring

#include "executor/engine/optim/update_rules.h"

#include <absl/types/span.h>

#include <algorithm>
#include <cmath>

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
UpdateRule::UpdateRule(const proto::TrainingSpec& training, Key key, int64_t steps_per_epoch,
                       const RateChanges& rates)
    : key_(key),
      group_(key.group > 0 ? training.optimizer().groups(key.group - 1) : proto::ParameterGroup()),
      schedule_(training, steps_per_epoch),
      steps_per_epoch_(steps_per_epoch),
      rates_(&rates) {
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

double UpdateRule::FactorAt(int64_t step) const {
  return schedule_.FactorAt(step) *
         ValueAt(group_.rate_curve(), step,
                 InEpoch(group_.rate_factors(), step / steps_per_epoch_, 1));
}

// As in PyTorch, the scalars are worked out in double precision and rounded once.
kernels::UpdateArgs UpdateRule::ArgsAt(int64_t step, float scale, bool for_table) const {
  const double rate = RatesAt(*rates_, step)[key_.group] * FactorAt(step);
  const double momentum =
      ValueAt(group_.momentum_curve(), step,
              InEpoch(group_.momenta(), step / steps_per_epoch_,
                      IsAdam(kind()) ? settings().beta1() : settings().momentum()));
  const int64_t steps = key_.earlier_steps + step;
  if (kind() == OptimizerSpec::SGD) {
    return {.kind = kernels::UpdateArgs::kSgd, .sgd = SgdAt(rate, momentum, scale)};
  }
  if (IsAdam(kind())) {
    return {.kind = kernels::UpdateArgs::kAdam,
            .adam = AdamAt(steps, rate, momentum, scale, for_table)};
  }
  return {.kind = kernels::UpdateArgs::kRmsProp,
          .rms_prop = RmsPropAt(rate / (1 + steps * settings().rate_decay()), momentum, scale)};
}

kernels::SgdArgs UpdateRule::SgdAt(double rate, double momentum, float scale) const {
  const double inner_rate = settings().keras() ? rate : 1;
  return {.gradient_scale = static_cast<float>(scale * inner_rate),
          .learning_rate = static_cast<float>(settings().keras() ? 1 : rate),
          .momentum = static_cast<float>(momentum),
          .weight_decay = static_cast<float>(settings().weight_decay() * inner_rate),
          .nesterov = settings().nesterov()};
}

kernels::RmsPropArgs UpdateRule::RmsPropAt(double rate, double momentum, float scale) const {
  const bool sums = kind() == OptimizerSpec::ADAGRAD;
  const bool keras = settings().keras();
  return {.gradient_scale = scale,
          .learning_rate = static_cast<float>(keras ? 1 : rate),
          .momentum = static_cast<float>(momentum),
          .weight_decay = static_cast<float>(settings().weight_decay()),
          .alpha = static_cast<float>(sums ? 1 : settings().beta2()),
          .one_minus_alpha = static_cast<float>(sums ? 1 : 1 - settings().beta2()),
          .epsilon = static_cast<float>(keras ? 0 : settings().epsilon()),
          .inner_epsilon = static_cast<float>(keras ? settings().epsilon() : 0),
          .inner_rate = static_cast<float>(keras ? rate : 1)};
}

kernels::AdamArgs UpdateRule::AdamAt(int64_t steps, double rate, double beta1, float scale,
                                     bool for_table) const {
  const bool decoupled = kind() == OptimizerSpec::ADAMW;
  const double decay = settings().weight_decay();
  const double beta2 = settings().beta2();
  const auto correction = [&](double beta) { return 1 - std::pow(beta, steps + 1); };
  // Keras and SparseAdam add epsilon before they correct the second moment.
  const bool early = settings().keras() || (for_table && kind() == OptimizerSpec::SPARSE_ADAM);
  const double root = std::sqrt(correction(beta2));
  return {.gradient_scale = scale,
          .coupled_decay = static_cast<float>(decoupled ? 0 : decay),
          .shrink = static_cast<float>(decoupled ? 1 - rate * decay : 1),
          .one_minus_beta1 = static_cast<float>(1 - beta1),
          .beta2 = static_cast<float>(beta2),
          .one_minus_beta2 = static_cast<float>(1 - beta2),
          .step_size = static_cast<float>(rate * (early ? root : 1) / correction(beta1)),
          .second_correction_root = static_cast<float>(early ? 1 : root),
          .epsilon = static_cast<float>(settings().epsilon())};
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

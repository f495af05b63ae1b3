#include "executor/recovery/plateau.h"

#include <algorithm>
#include <cmath>

namespace podring {
namespace {

bool Improves(const proto::Plateau& plateau, double score, const proto::Plateau::State& state) {
  if (!state.has_best()) return std::isfinite(score);
  const double margin = plateau.maximizes() ? plateau.threshold() : -plateau.threshold();
  const double bar =
      plateau.absolute_threshold() ? state.best() + margin : state.best() * (1 + margin);
  return plateau.maximizes() ? score > bar : score < bar;
}

}  // namespace

std::optional<std::vector<double>> StepPlateau(const proto::TrainingSpec& training, double score,
                                               const std::vector<double>& rates,
                                               proto::Plateau::State& state) {
  const proto::Plateau& plateau = training.schedule().plateau();
  const bool improves = Improves(plateau, score, state);
  if (improves) state.set_best(score);
  state.set_bad_epochs(improves || state.cooldown() > 0 ? 0 : state.bad_epochs() + 1);
  state.set_cooldown(std::max(state.cooldown() - 1, 0));
  if (state.bad_epochs() <= plateau.patience()) return std::nullopt;

  state.set_bad_epochs(0);
  state.set_cooldown(plateau.cooldown());
  std::vector<double> lowered = rates;
  for (int i = 0; i < std::ssize(rates); ++i) {
    const auto& groups = training.optimizer().groups();
    const double least =
        i > 0 && groups[i - 1].has_least_rate() ? groups[i - 1].least_rate() : plateau.least_rate();
    const double rate = std::max(rates[i] * plateau.factor(), least);
    if (rates[i] - rate > plateau.least_change()) lowered[i] = rate;
  }
  return lowered == rates ? std::nullopt : std::optional(lowered);
}

}  // namespace podring

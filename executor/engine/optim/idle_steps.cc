#include "executor/engine/optim/idle_steps.h"

#include <algorithm>
#include <cmath>

namespace podring {
namespace {

using kernels::UpdateArgs;
using Terms = kernels::IdleTerms<double>;

// Stored checkpoints depend on these two.
constexpr int kClosedWindow = 2048;
constexpr int kReplayedWindow = 64;

// Adds a step that takes (w, m) to (ww * w + wm * m, mw * w + mm * m).
void Compose(double ww, double wm, double mw, double mm, Terms& idle) {
  const double weight[] = {ww * idle.ww + wm * idle.mw, ww * idle.wm + wm * idle.mm};
  idle.mw = mw * idle.ww + mm * idle.mw;
  idle.mm = mw * idle.wm + mm * idle.mm;
  idle.ww = weight[0];
  idle.wm = weight[1];
}

void AddSgdStep(double rate, double momentum, double decay, bool nesterov, Terms& idle) {
  if (momentum == 0) return Compose(1 - rate * decay, 0, 0, 1, idle);
  const double of_velocity = nesterov ? momentum : 1;
  Compose(1 - rate * decay * (of_velocity + (nesterov ? 1 : 0)), -rate * of_velocity * momentum,
          decay, momentum, idle);
}

}  // namespace

IdleWindow::IdleWindow(const UpdateRule& rule) : source_(rule) {
  const bool closed =
      rule.moves_idle_rows() && HasClosedForm(rule.ArgsAt(0, 1, /*for_table=*/true));
  history_.resize(closed ? kClosedWindow : rule.moves_idle_rows() ? kReplayedWindow : 1);
  idle_.resize(closed ? kClosedWindow + 1 : 0);
  runs_.resize(idle_.size());
  rule_.now = rule.ArgsAt(0, 1, /*for_table=*/true);
  rule_.history = history_.data();
  rule_.idle = closed ? idle_.data() : nullptr;
  Seek(0);
}

void IdleWindow::Seek(int64_t steps) {
  rule_.steps = 0;
  if (!idle_.empty()) {
    runs_[0] = {};
    Publish(0, /*with_series=*/true);
  }
  for (int64_t step = steps - steps % source_.steps_per_epoch() % length(); step < steps; ++step) {
    Begin(source_.ArgsAt(step, 1, /*for_table=*/true));
    End();
  }
}

void IdleWindow::End() {
  const int step = rule_.steps++;
  history_[step] = rule_.now;
  if (idle_.empty()) return;
  for (int from = 0; from <= step; ++from) Publish(from, Extend(rule_.now, runs_[from]));
  runs_[step + 1] = {};
  Publish(step + 1, /*with_series=*/true);
}

void IdleWindow::Publish(int from, bool with_series) {
  const Terms& terms = runs_[from].terms;
  kernels::IdleSteps& idle = idle_[from];
  // Rounding to a denormal number is slow.
  const auto narrow = [](double value) {
    return std::abs(value) < 0x1p-126 ? 0 : static_cast<float>(value);
  };
  idle.ww = narrow(terms.ww);
  idle.wm = narrow(terms.wm);
  idle.mw = narrow(terms.mw);
  idle.mm = narrow(terms.mm);
  idle.vv = narrow(terms.vv);
  idle.exact = terms.exact;
  if (!with_series) return;
  idle.root = narrow(terms.root);
  idle.epsilon = narrow(terms.epsilon);
  std::ranges::transform(terms.series, idle.series, narrow);
}

bool IdleWindow::Extend(const UpdateArgs& args, Run& run) {
  Terms& idle = run.terms;
  if (args.kind == UpdateArgs::kSgd) {
    AddSgdStep(args.sgd.learning_rate, args.sgd.momentum, args.sgd.weight_decay, args.sgd.nesterov,
               idle);
    return false;
  }
  if (args.kind == UpdateArgs::kRmsProp) {
    idle.vv *= args.rms_prop.alpha;
    AddSgdStep(args.rms_prop.learning_rate, args.rms_prop.momentum, 0, false, idle);
    return false;
  }
  constexpr double kNegligible = 0x1p-40;
  constexpr double kRounding = 0x1p-23;
  // The terms are divided by what decay leaves, which must stay far from 0.
  constexpr float kLeastShrink = 0.99F;
  const kernels::AdamArgs& adam = args.adam;
  idle.ww *= adam.shrink;
  idle.mm *= 1 - double{adam.one_minus_beta1};
  idle.vv *= adam.beta2;
  if (adam.shrink < kLeastShrink) idle.exact = false;
  if (!idle.exact || idle.mm <= kNegligible * idle.ww) return false;

  run.root *= std::sqrt(double{adam.beta2});
  const double root = run.root / adam.second_correction_root;
  if (idle.root == 0) idle.root = root;
  idle.epsilon = adam.epsilon;
  const double y = 1 - root / idle.root;
  double term = adam.step_size * idle.mm / idle.ww;
  for (double& sum : idle.series) sum += std::exchange(term, term * y);
  run.remainder += term / (1 - y);
  idle.exact = run.remainder <= kRounding * idle.series[0];
  return true;
}

// Once the bias corrections have settled.
bool IdleWindow::HasClosedForm(UpdateArgs args) {
  if (args.adam.coupled_decay != 0 || args.rms_prop.weight_decay != 0) return false;
  args.adam.step_size = args.adam.second_correction_root = 1;
  Run run;
  for (int step = 0; step < kClosedWindow; ++step) Extend(args, run);
  return run.terms.exact;
}

}  // namespace podring

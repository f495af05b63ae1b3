#include "executor/engine/optim/idle_steps.h"

#include <cmath>

namespace podring {
namespace {

using kernels::IdleSteps;
using kernels::UpdateArgs;

// Stored checkpoints depend on these two.
constexpr int kClosedWindow = 2048;
constexpr int kReplayedWindow = 64;

constexpr IdleSteps kNoIdleSteps = {.ww = 1, .mm = 1, .vv = 1, .exact = true};

// Adds a step that takes (w, m) to (ww * w + wm * m, mw * w + mm * m).
void Compose(double ww, double wm, double mw, double mm, IdleSteps& idle) {
  const double weight[] = {ww * idle.ww + wm * idle.mw, ww * idle.wm + wm * idle.mm};
  idle.mw = mw * idle.ww + mm * idle.mw;
  idle.mm = mw * idle.wm + mm * idle.mm;
  idle.ww = weight[0];
  idle.wm = weight[1];
}

void AddSgdStep(double rate, double momentum, double decay, bool nesterov, IdleSteps& idle) {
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
  idle_.resize(closed ? kClosedWindow : 0);
  tails_.resize(idle_.size());
  rule_.history = history_.data();
  rule_.idle = closed ? idle_.data() : nullptr;
}

void IdleWindow::Seek(int64_t steps) {
  rule_.steps = 0;
  for (int64_t step = steps - steps % length(); step < steps; ++step) {
    Begin(source_.ArgsAt(step, 1, /*for_table=*/true));
    End();
  }
}

void IdleWindow::End() {
  const int step = rule_.steps++;
  history_[step] = rule_.now;
  if (idle_.empty()) return;
  idle_[step] = kNoIdleSteps;
  tails_[step] = {};
  for (int from = 0; from <= step; ++from) Extend(rule_.now, idle_[from], tails_[from]);
}

void IdleWindow::Extend(const UpdateArgs& args, IdleSteps& idle, Tail& tail) {
  if (args.kind == UpdateArgs::kSgd) {
    return AddSgdStep(args.sgd.learning_rate, args.sgd.momentum, args.sgd.weight_decay,
                      args.sgd.nesterov, idle);
  }
  if (args.kind == UpdateArgs::kRmsProp) {
    idle.vv *= args.rms_prop.alpha;
    return AddSgdStep(args.rms_prop.learning_rate, args.rms_prop.momentum, 0, false, idle);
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
  if (!idle.exact || idle.mm <= kNegligible * idle.ww) return;

  tail.root *= std::sqrt(double{adam.beta2});
  const double root = tail.root / adam.second_correction_root;
  if (idle.root == 0) idle.root = root;
  idle.epsilon = adam.epsilon;
  const double y = 1 - root / idle.root;
  double term = adam.step_size * idle.mm / idle.ww;
  for (double& sum : idle.series) sum += std::exchange(term, term * y);
  tail.remainder += term / (1 - y);
  idle.exact = tail.remainder <= kRounding * idle.series[0];
}

// Once the bias corrections have settled.
bool IdleWindow::HasClosedForm(UpdateArgs args) {
  if (args.adam.coupled_decay != 0 || args.rms_prop.weight_decay != 0) return false;
  args.adam.step_size = args.adam.second_correction_root = 1;
  IdleSteps idle = kNoIdleSteps;
  Tail tail;
  for (int step = 0; step < kClosedWindow; ++step) Extend(args, idle, tail);
  return idle.exact;
}

}  // namespace podring

#include <cmath>

#include "executor/engine/torch/parts.h"

namespace podring::libtorch {
namespace {

using proto::OptimizerSpec;

// The ATen calls that torch.optim makes, on all parameters at once.
class AtenOptimizer final : public Optimizer {
 public:
  AtenOptimizer(OptimizerSpec spec, int64_t floats, Arena& arena)
      : spec_(std::move(spec)),
        mean_(View(arena.Allocate(floats).data(), {floats})),
        square_(View(arena.Allocate(floats).data(), {floats})) {}

  void Step(int64_t step, const float* gradients, float* parameters) override {
    const double rate = spec_.learning_rate();
    const at::Tensor p = View(parameters, mean_.sizes());
    at::Tensor g = View(gradients, mean_.sizes());
    if (spec_.kind() == OptimizerSpec::ADAMW) {
      p.mul_(1 - rate * spec_.weight_decay());
    } else if (spec_.weight_decay() != 0) {
      g = g.add(p, spec_.weight_decay());
    }

    if (spec_.kind() == OptimizerSpec::SGD) {
      p.add_(mean_.mul_(spec_.momentum()).add_(g), -rate);
      return;
    }
    mean_.lerp_(g, 1 - kBeta1);
    square_.mul_(kBeta2).addcmul_(g, g, 1 - kBeta2);
    const at::Tensor denominator =
        square_.sqrt().div_(std::sqrt(1 - std::pow(kBeta2, step))).add_(kEpsilon);
    p.addcdiv_(mean_, denominator, -rate / (1 - std::pow(kBeta1, step)));
  }

 private:
  OptimizerSpec spec_;
  at::Tensor mean_;  // SGD's velocity, or Adam's first moment.
  at::Tensor square_;
};

}  // namespace

std::unique_ptr<Optimizer> MakeOptimizer(const OptimizerSpec& spec, int64_t floats, Arena& arena) {
  return std::make_unique<AtenOptimizer>(spec, floats, arena);
}

}  // namespace podring::libtorch

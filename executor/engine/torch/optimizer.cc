#include <cmath>

#include "executor/engine/torch/parts.h"

namespace podring::libtorch {
namespace {

using proto::OptimizerSpec;

// The ATen calls that torch.optim makes, on many parameters at once.
class AtenOptimizer final : public Optimizer {
 public:
  AtenOptimizer(OptimizerSpec spec, int64_t floats, Arena& arena)
      : spec_(std::move(spec)),
        mean_(arena.Allocate(floats).data()),
        square_(arena.Allocate(floats).data()) {}

  std::vector<const float*> moments() const override { return {mean_, square_}; }

  void Step(int64_t step, Range range, const float* gradient, float* state) override {
    const double rate = spec_.learning_rate();
    const at::Tensor p = View(state + range.begin, {range.size()});
    const at::Tensor mean = View(mean_ + range.begin, {range.size()});
    const at::Tensor square = View(square_ + range.begin, {range.size()});
    at::Tensor g = View(gradient, {range.size()});
    if (spec_.kind() == OptimizerSpec::ADAMW) {
      p.mul_(1 - rate * spec_.weight_decay());
    } else if (spec_.weight_decay() != 0) {
      g = g.add(p, spec_.weight_decay());
    }

    if (spec_.kind() == OptimizerSpec::SGD) {
      p.add_(mean.mul_(spec_.momentum()).add_(g), -rate);
      return;
    }
    mean.lerp_(g, 1 - kBeta1);
    square.mul_(kBeta2).addcmul_(g, g, 1 - kBeta2);
    const at::Tensor denominator =
        square.sqrt().div_(std::sqrt(1 - std::pow(kBeta2, step))).add_(kEpsilon);
    p.addcdiv_(mean, denominator, -rate / (1 - std::pow(kBeta1, step)));
  }

 private:
  OptimizerSpec spec_;
  float* mean_;  // SGD's velocity, or Adam's first moment.
  float* square_;
};

}  // namespace

std::unique_ptr<Optimizer> MakeOptimizer(const OptimizerSpec& spec, int64_t floats, Arena& arena) {
  return std::make_unique<AtenOptimizer>(spec, floats, arena);
}

}  // namespace podring::libtorch

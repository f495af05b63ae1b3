#include <cmath>

#include "executor/engine/tuned/stages.h"

namespace podring::tuned {
namespace {

using proto::OptimizerSpec;

class FusedOptimizer final : public Optimizer {
 public:
  FusedOptimizer(OptimizerSpec spec, int64_t floats, Arena& arena, const kernels::Table& kernels)
      : spec_(std::move(spec)), kernels_(kernels) {
    const bool adam = spec_.kind() != OptimizerSpec::SGD;
    if (adam || spec_.momentum() != 0) mean_ = arena.Allocate(floats).data();
    if (adam) square_ = arena.Allocate(floats).data();
  }

  std::vector<const float*> moments() const override {
    std::vector<const float*> arrays = {mean_, square_};
    std::erase(arrays, nullptr);
    return arrays;
  }

  void Step(int64_t step, Range range, const float* gradient, float* state) override {
    const int64_t first = range.begin;
    if (spec_.kind() == OptimizerSpec::SGD) {
      kernels_.sgd(Sgd(), gradient, range.size(), mean_ != nullptr ? mean_ + first : nullptr,
                   state + first);
    } else {
      kernels_.adam(Adam(step), gradient, range.size(), mean_ + first, square_ + first,
                    state + first);
    }
  }

 private:
  kernels::SgdArgs Sgd() const {
    return {.learning_rate = static_cast<float>(spec_.learning_rate()),
            .momentum = static_cast<float>(spec_.momentum()),
            .weight_decay = static_cast<float>(spec_.weight_decay())};
  }

  // As in PyTorch, the scalars are worked out in double precision and rounded once.
  kernels::AdamArgs Adam(int64_t step) const {
    const bool decoupled = spec_.kind() == OptimizerSpec::ADAMW;
    const double rate = spec_.learning_rate();
    const auto correction = [&](double beta) { return 1 - std::pow(beta, step); };
    return {.coupled_decay = static_cast<float>(decoupled ? 0 : spec_.weight_decay()),
            .shrink = static_cast<float>(decoupled ? 1 - rate * spec_.weight_decay() : 1),
            .one_minus_beta1 = static_cast<float>(1 - kBeta1),
            .beta2 = static_cast<float>(kBeta2),
            .one_minus_beta2 = static_cast<float>(1 - kBeta2),
            .step_size = static_cast<float>(rate / correction(kBeta1)),
            .second_correction_root = static_cast<float>(std::sqrt(correction(kBeta2))),
            .epsilon = static_cast<float>(kEpsilon)};
  }

  OptimizerSpec spec_;
  const kernels::Table& kernels_;
  float* mean_ = nullptr;  // SGD's velocity, or Adam's first moment.
  float* square_ = nullptr;
};

}  // namespace

std::unique_ptr<Optimizer> MakeOptimizer(const OptimizerSpec& spec, int64_t floats, Arena& arena,
                                         const kernels::Table& kernels) {
  return std::make_unique<FusedOptimizer>(spec, floats, arena, kernels);
}

}  // namespace podring::tuned

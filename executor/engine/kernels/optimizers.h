// The updates of torch.optim, with its order of operations, in one pass over memory.
#pragma once

#include "executor/engine/kernels/vector.h"

namespace podring::kernels::PODRING_ISA {

inline void Sgd(const SgdArgs& args, const float* gradients, int64_t floats, float* velocity,
                float* parameters) {
  const Vec decay = Splat(args.weight_decay);
  const Vec momentum = Splat(args.momentum);
  const Vec rate = Splat(-args.learning_rate);
  for (int64_t i = 0; i < floats; i += kLanes) {
    const Vec parameter = Load(parameters + i);
    Vec step = MulAdd(decay, parameter, Load(gradients + i));
    if (velocity != nullptr) {
      step += momentum * Load(velocity + i);
      Store(velocity + i, step);
    }
    Store(parameters + i, MulAdd(rate, step, parameter));
  }
}

inline void Adam(const AdamArgs& settings, const float* gradients, int64_t floats, float* mean,
                 float* square, float* parameters) {
  const AdamArgs args = settings;  // A copy cannot alias the stores below.
  for (int64_t i = 0; i < floats; i += kLanes) {
    const Vec parameter = Load(parameters + i) * args.shrink;
    const Vec g = MulAdd(Splat(args.coupled_decay), parameter, Load(gradients + i));
    const Vec m = MulAdd(Splat(args.one_minus_beta1), g - Load(mean + i), Load(mean + i));
    const Vec v = MulAdd(args.one_minus_beta2 * g, g, Load(square + i) * args.beta2);
    const Vec denominator = Sqrt(v) / args.second_correction_root + args.epsilon;
    Store(mean + i, m);
    Store(square + i, v);
    Store(parameters + i, parameter - args.step_size * m / denominator);
  }
}

}  // namespace podring::kernels::PODRING_ISA

// The updates of torch.optim, with its order of operations, in one pass over memory.
#pragma once

#include "executor/engine/kernels/vector.h"

namespace podring::kernels::PODRING_ISA {

// Each takes a copy of its settings, which cannot alias what it stores.

inline void Sgd(const SgdArgs& settings, const float* gradients, int64_t floats, float* velocity,
                float* parameters) {
  assert(floats % kLanes == 0);
  const SgdArgs args = settings;
  for (int64_t i = 0; i < floats; i += kLanes) {
    const Vec parameter = Load(parameters + i);
    Vec step =
        MulAdd(Splat(args.weight_decay), parameter, Load(gradients + i) * args.gradient_scale);
    if (velocity != nullptr) {
      const Vec v = step + args.momentum * Load(velocity + i);
      Store(velocity + i, v);
      step = args.nesterov ? MulAdd(Splat(args.momentum), v, step) : v;
    }
    Store(parameters + i, MulAdd(Splat(-args.learning_rate), step, parameter));
  }
}

inline void Adam(const AdamArgs& settings, const float* gradients, int64_t floats, float* mean,
                 float* square, float* parameters) {
  assert(floats % kLanes == 0);
  const AdamArgs args = settings;
  for (int64_t i = 0; i < floats; i += kLanes) {
    const Vec parameter = Load(parameters + i) * args.shrink;
    const Vec g =
        MulAdd(Splat(args.coupled_decay), parameter, Load(gradients + i) * args.gradient_scale);
    const Vec m = MulAdd(Splat(args.one_minus_beta1), g - Load(mean + i), Load(mean + i));
    const Vec v = MulAdd(args.one_minus_beta2 * g, g, Load(square + i) * args.beta2);
    const Vec denominator = Sqrt(v) / args.second_correction_root + args.epsilon;
    Store(mean + i, m);
    Store(square + i, v);
    Store(parameters + i, parameter - args.step_size * m / denominator);
  }
}

inline void RmsProp(const RmsPropArgs& settings, const float* gradients, int64_t floats,
                    float* velocity, float* square, float* parameters) {
  assert(floats % kLanes == 0);
  const RmsPropArgs args = settings;
  for (int64_t i = 0; i < floats; i += kLanes) {
    const Vec parameter = Load(parameters + i);
    const Vec g =
        MulAdd(Splat(args.weight_decay), parameter, Load(gradients + i) * args.gradient_scale);
    const Vec v = MulAdd(args.one_minus_alpha * g, g, Load(square + i) * args.alpha);
    Store(square + i, v);
    Vec step = g / (Sqrt(v) + args.epsilon);
    if (velocity != nullptr) {
      step += args.momentum * Load(velocity + i);
      Store(velocity + i, step);
    }
    Store(parameters + i, MulAdd(Splat(-args.learning_rate), step, parameter));
  }
}

inline float GradientNorm(const float* gradients, int64_t floats) {
  assert(floats % kLanes == 0);
  // Short runs keep float32's rounding small, and their sums overlap in the pipeline.
  constexpr int64_t kRun = 512;
  double total = 0;
  for (int64_t first = 0; first < floats; first += kRun) {
    Vec squares = {};
    for (int64_t i = first; i < floats && i < first + kRun; i += kLanes) {
      squares = MulAdd(Load(gradients + i), Load(gradients + i), squares);
    }
    total += LaneSum(squares);
  }
  return static_cast<float>(__builtin_sqrt(total));
}

}  // namespace podring::kernels::PODRING_ISA

// The updates of torch.optim, with its order of operations, in one pass over memory.
#pragma once

#include "executor/engine/kernels/vector.h"

namespace podring::kernels::PODRING_ISA {

// Each takes a copy of its settings, which cannot alias what it stores. `gradient` gives a
// stretch's.

[[gnu::flatten]] inline void Sgd(SgdArgs args, const auto& gradient, int64_t floats, Optimized to) {
  ForEachStretch(floats, [&](Stretch at) {
    const Vec parameter = at.Read(to.weights);
    Vec step = MulAdd(Splat(args.weight_decay), parameter, gradient(at) * args.gradient_scale);
    if (args.momentum != 0) {
      const Vec v = step + args.momentum * at.Read(to.mean);
      at.Write(to.mean, v);
      step = args.nesterov ? MulAdd(Splat(args.momentum), v, step) : v;
    }
    at.Write(to.weights, MulAdd(Splat(-args.learning_rate), step, parameter));
  });
}

[[gnu::flatten]] inline void Adam(AdamArgs args, const auto& gradient, int64_t floats,
                                  Optimized to) {
  ForEachStretch(floats, [&](Stretch at) {
    const Vec parameter = at.Read(to.weights) * args.shrink;
    const Vec g = MulAdd(Splat(args.coupled_decay), parameter, gradient(at) * args.gradient_scale);
    const Vec m = MulAdd(Splat(args.one_minus_beta1), g - at.Read(to.mean), at.Read(to.mean));
    const Vec v = MulAdd(args.one_minus_beta2 * g, g, at.Read(to.square) * args.beta2);
    const Vec denominator = Sqrt(v) / args.second_correction_root + args.epsilon;
    at.Write(to.mean, m);
    at.Write(to.square, v);
    at.Write(to.weights, parameter - args.step_size * m / denominator);
  });
}

[[gnu::flatten]] inline void RmsProp(RmsPropArgs args, const auto& gradient, int64_t floats,
                                     Optimized to) {
  ForEachStretch(floats, [&](Stretch at) {
    const Vec parameter = at.Read(to.weights);
    const Vec g = MulAdd(Splat(args.weight_decay), parameter, gradient(at) * args.gradient_scale);
    const Vec v = MulAdd(args.one_minus_alpha * g, g, at.Read(to.square) * args.alpha);
    at.Write(to.square, v);
    Vec step = g / (Sqrt(v) + args.epsilon);
    if (args.momentum != 0) {
      step += args.momentum * at.Read(to.mean);
      at.Write(to.mean, step);
    }
    at.Write(to.weights, MulAdd(Splat(-args.learning_rate), step, parameter));
  });
}

inline void UpdateBy(const UpdateArgs& args, const auto& gradient, int64_t floats, Optimized to) {
  if (args.kind == UpdateArgs::kSgd) return Sgd(args.sgd, gradient, floats, to);
  if (args.kind == UpdateArgs::kAdam) return Adam(args.adam, gradient, floats, to);
  RmsProp(args.rms_prop, gradient, floats, to);
}

inline void Update(const UpdateArgs& args, const float* gradients, int64_t floats, Optimized to) {
  UpdateBy(args, [=](Stretch at) { return at.Read(gradients); }, floats, to);
}

inline float GradientNorm(const float* gradients, int64_t floats) {
  // Short runs keep float32's rounding small, and their sums overlap in the pipeline.
  constexpr int64_t kRun = 512;
  double total = 0;
  for (int64_t first = 0; first < floats; first += kRun) {
    Vec squares = {};
    for (int64_t i = first; i < floats && i < first + kRun; i += kLanes) {
      const Vec g = LoadFirst(gradients + i, floats - i);
      squares = MulAdd(g, g, squares);
    }
    total += LaneSum(squares);
  }
  return static_cast<float>(__builtin_sqrt(total));
}

}  // namespace podring::kernels::PODRING_ISA

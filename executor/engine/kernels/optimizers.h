// The updates of torch.optim, with its order of operations, in one pass over memory.
#pragma once

#include "executor/engine/kernels/vector.h"

namespace podring::kernels::PODRING_ISA {

// Some weights with their moments. One that the optimizer lacks is zero.
struct Moving {
  Vec weight;
  Vec mean;
  Vec square;

  static Moving Read(Optimized from, Stretch at) {
    return {.weight = at.Read(from.weights),
            .mean = from.mean != nullptr ? at.Read(from.mean) : Vec{},
            .square = from.square != nullptr ? at.Read(from.square) : Vec{}};
  }
  void Write(Optimized to, Stretch at) const {
    at.Write(to.weights, weight);
    if (to.mean != nullptr) at.Write(to.mean, mean);
    if (to.square != nullptr) at.Write(to.square, square);
  }
};

[[gnu::always_inline]] inline Moving Stepped(const SgdArgs& args, Moving x, Vec gradient) {
  Vec step = MulAdd(Splat(args.weight_decay), x.weight, gradient * args.gradient_scale);
  if (args.momentum != 0) {
    x.mean = step + args.momentum * x.mean;
    step = args.nesterov ? MulAdd(Splat(args.momentum), x.mean, step) : x.mean;
  }
  x.weight = MulAdd(Splat(-args.learning_rate), step, x.weight);
  return x;
}

[[gnu::always_inline]] inline Moving Stepped(const AdamArgs& args, Moving x, Vec gradient) {
  const Vec parameter = x.weight * args.shrink;
  const Vec g = MulAdd(Splat(args.coupled_decay), parameter, gradient * args.gradient_scale);
  const Vec m = MulAdd(Splat(args.one_minus_beta1), g - x.mean, x.mean);
  const Vec v = MulAdd(args.one_minus_beta2 * g, g, x.square * args.beta2);
  const Vec denominator = Sqrt(v) / args.second_correction_root + args.epsilon;
  return {.weight = parameter - args.step_size * m / denominator, .mean = m, .square = v};
}

[[gnu::always_inline]] inline Moving Stepped(const RmsPropArgs& args, Moving x, Vec gradient) {
  const Vec g = MulAdd(Splat(args.weight_decay), x.weight, gradient * args.gradient_scale);
  x.square = MulAdd(args.one_minus_alpha * g, g, x.square * args.alpha);
  Vec step = args.inner_rate * g / (Sqrt(x.square + args.inner_epsilon) + args.epsilon);
  if (args.momentum != 0) x.mean = step += args.momentum * x.mean;
  x.weight = MulAdd(Splat(-args.learning_rate), step, x.weight);
  return x;
}

// Calls `use` with a copy of the settings of their kind, which cannot alias what it stores.
[[gnu::always_inline]] inline void WithSettings(const UpdateArgs& args, const auto& use) {
  if (args.kind == UpdateArgs::kSgd) return use(SgdArgs(args.sgd));
  if (args.kind == UpdateArgs::kAdam) return use(AdamArgs(args.adam));
  use(RmsPropArgs(args.rms_prop));
}

// `gradient` gives a stretch's.
[[gnu::flatten]] inline void UpdateBy(const UpdateArgs& args, const auto& gradient, int64_t floats,
                                      Optimized to) {
  WithSettings(args, [&](const auto& settings) {
    ForEachStretch(floats, [&](Stretch at) {
      Stepped(settings, Moving::Read(to, at), gradient(at)).Write(to, at);
    });
  });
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

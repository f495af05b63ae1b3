// Activation functions, and their gradients as PyTorch defines them at the kinks.
#pragma once

#include <initializer_list>

#include "executor/engine/kernels/vector.h"

namespace podring::kernels::PODRING_ISA {

// Keeps NaN.
inline Vec Clamp(Vec v, float low, float high) {
  v = v < low ? Splat(low) : v;
  return v > high ? Splat(high) : v;
}

// e^x = power * (1 + r * series)
struct Exponential {
  Vec power;
  Vec r;
  Vec series;
};

// As 2^n * e^r, with r small enough for eight terms of Taylor's series.
inline Exponential SplitExp(Vec x) {
  constexpr float kLog2E = 0x1.715476p0F;
  // The sum of two floats, of which the first has an exact product with n.
  constexpr float kLn2High = 0x1.62ep-1F;
  constexpr float kLn2Low = 0x1.0bfbe8p-15F;
  // Adding it leaves an integer in the low bits, with the bias of a float's exponent.
  constexpr float kRounder = 0x1.8p23F + 127;

  x = Clamp(x, -88, 89);  // These give zero and infinity.
  const Vec rounded = MulAdd(x, Splat(kLog2E), Splat(kRounder));
  const Vec n = rounded - kRounder;
  const Vec r = MulAdd(n, Splat(-kLn2Low), MulAdd(n, Splat(-kLn2High), x));
  Vec series = Splat(1.0F / 5040);
  for (const float factorial : {720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F}) {
    series = MulAdd(series, r, Splat(1 / factorial));
  }
  return {.power = __builtin_bit_cast(Vec, __builtin_bit_cast(IntVec, rounded) << 23),
          .r = r,
          .series = series};
}

inline Vec Exp(Vec x) {
  const Exponential e = SplitExp(x);
  return MulAdd(e.series, e.r, Splat(1)) * e.power;
}

// From e^2x - 1, which is formed so that it keeps its digits near zero.
inline Vec Tanh(Vec x) {
  const Exponential e = SplitExp(2 * Clamp(x, -10, 10));
  const Vec rise = MulAdd(e.power, e.series * e.r, e.power - 1);
  return rise / (rise + 2);
}

// The standard normal distribution function, given bell = e^(-x^2 / 2). The polynomial is a minimax
// fit of its tail, with an error of 2e-8.
inline Vec NormalCdf(Vec x, Vec bell) {
  const Vec t = 1 / MulAdd(x < 0 ? -x : x, Splat(0.25F), Splat(1));
  Vec series = Splat(-0.0864603296F);
  for (const float coefficient :
       {0.315502971F, -0.212023437F, 0.219760194F, 0.0631662533F, 0.0994963646F, 0.100557998F}) {
    series = MulAdd(series, t, Splat(coefficient));
  }
  const Vec tail = bell * t * series;
  return x < 0 ? tail : 1 - tail;
}

inline Vec Bell(Vec x) { return Exp(-0.5F * x * x); }

inline constexpr float kPeakDensity = 0.39894228F;  // 1 / sqrt(2 pi)

// GELU's approximation by tanh is x * Sigmoid(x * (kGeluLinear + kGeluCubic * x^2)).
inline constexpr float kGeluLinear = 4 * kPeakDensity;
inline constexpr float kGeluCubic = 0.044715F * kGeluLinear;

inline Vec Sigmoid(Vec x) { return 1 / (1 + Exp(-x)); }

inline Vec Hardsigmoid(Vec x) { return Clamp(x + 3, 0, 6) * (1.0F / 6); }

// Calls use(value, gradient) with two functions: value(x), and gradient(x, g) for the gradient of x
// where that of its value is g. A loop within `use` is so compiled once for each kind.
template <typename F>
[[gnu::always_inline]] inline void WithActivation(Activation activation, const F& use) {
  const float low = activation.low;
  const float high = activation.high;
  switch (activation.kind) {
    case Activation::kIdentity:
      return use([](Vec x) { return x; }, [](Vec /*x*/, Vec g) { return g; });
    case Activation::kRelu:
      return use([](Vec x) { return Relu(x); }, [](Vec x, Vec g) { return x > 0 ? g : Vec{}; });
    case Activation::kClamp:
      return use([=](Vec x) { return Clamp(x, low, high); },
                 [=](Vec x, Vec g) { return x > low && x < high ? g : Vec{}; });
    case Activation::kLeakyRelu:
      return use([=](Vec x) { return x > 0 ? x : x * low; },
                 [=](Vec x, Vec g) { return x > 0 ? g : g * low; });
    case Activation::kHardsigmoid:
      return use([](Vec x) { return Hardsigmoid(x); },
                 [](Vec x, Vec g) { return x > -3 && x < 3 ? g * (1.0F / 6) : Vec{}; });
    case Activation::kHardswish:
      return use([](Vec x) { return x * Hardsigmoid(x); },
                 [](Vec x, Vec g) {
                   const Vec below_three = x > -3 ? g * (x * (1.0F / 3) + 0.5F) : Vec{};
                   return x < 3 ? below_three : g;
                 });
    case Activation::kSigmoid:
      return use([](Vec x) { return Sigmoid(x); },
                 [](Vec x, Vec g) {
                   const Vec s = Sigmoid(x);
                   return g * (1 - s) * s;
                 });
    case Activation::kSilu:
      return use([](Vec x) { return x * Sigmoid(x); },
                 [](Vec x, Vec g) {
                   const Vec s = Sigmoid(x);
                   return g * s * (1 + x * (1 - s));
                 });
    case Activation::kTanh:
      return use([](Vec x) { return Tanh(x); },
                 [](Vec x, Vec g) {
                   const Vec t = Tanh(x);
                   return g * MulAdd(-t, t, Splat(1));
                 });
    case Activation::kGelu:
      return use([](Vec x) { return x * NormalCdf(x, Bell(x)); },
                 [](Vec x, Vec g) {
                   const Vec bell = Bell(x);
                   return g * MulAdd(x * kPeakDensity, bell, NormalCdf(x, bell));
                 });
    case Activation::kTanhGelu:
      return use([](Vec x) { return x * Sigmoid(x * (kGeluLinear + kGeluCubic * x * x)); },
                 [](Vec x, Vec g) {
                   const Vec s = Sigmoid(x * (kGeluLinear + kGeluCubic * x * x));
                   return g * s * (1 + x * (1 - s) * (kGeluLinear + 3 * kGeluCubic * x * x));
                 });
  }
}

inline Vec EachLane(Vec v, float (*function)(float)) {
  for (int lane = 0; lane < kLanes; ++lane) v[lane] = function(v[lane]);
  return v;
}

// Likewise, for any instruction of one operand.
template <typename F>
[[gnu::always_inline]] inline void WithUnary(const Instruction& instruction, const F& use) {
  switch (instruction.code) {
    case Instruction::kDetach:
      return WithActivation({}, use);
    case Instruction::kExp:
      return use([](Vec x) { return Exp(x); }, [](Vec x, Vec g) { return g * Exp(x); });
    case Instruction::kLog:
      return use([](Vec x) { return EachLane(x, [](float y) { return __builtin_logf(y); }); },
                 [](Vec x, Vec g) { return g / x; });
    case Instruction::kLog1p:
      return use([](Vec x) { return EachLane(x, [](float y) { return __builtin_log1pf(y); }); },
                 [](Vec x, Vec g) { return g / (x + 1); });
    case Instruction::kSqrt:
      return use([](Vec x) { return Sqrt(x); }, [](Vec x, Vec g) { return g / (2 * Sqrt(x)); });
    case Instruction::kNorm:
      return use([](Vec x) { return Sqrt(x); },
                 [](Vec x, Vec g) { return x == 0 ? Vec{} : g / (2 * Sqrt(x)); });
    case Instruction::kAbs:
      return use([](Vec x) { return x < 0 ? -x : x; },
                 [](Vec x, Vec g) { return x < 0   ? -g
                                           : x > 0 ? g
                                                   : Vec{}; });
    default:
      return WithActivation(instruction.activation, use);
  }
}

}  // namespace podring::kernels::PODRING_ISA

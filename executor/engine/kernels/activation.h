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

// As 2^n * e^r, with r small enough for eight terms of Taylor's series.
inline Vec Exp(Vec x) {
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
  for (const float factorial : {720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F, 1.0F}) {
    series = MulAdd(series, r, Splat(1 / factorial));
  }
  return series * __builtin_bit_cast(Vec, __builtin_bit_cast(IntVec, rounded) << 23);
}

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
  }
}

}  // namespace podring::kernels::PODRING_ISA

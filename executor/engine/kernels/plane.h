// Reductions and elementwise work on one plane: batch norm, ReLU, residual add and dropout.
#pragma once

#include "executor/engine/kernels/vector.h"

namespace podring::kernels::PODRING_ISA {

// Folds add(offset, sum) over `length` vectors in four chains, which hides the latency of an
// addition and shortens the runs in which rounding errors build up.
template <typename F>
[[gnu::always_inline]] inline Vec Reduce(int64_t length, const F& add) {
  Vec sum[4] = {};
  int64_t i = 0;
  for (; i + 4 <= length; i += 4) {
    for (int chain = 0; chain < 4; ++chain) sum[chain] = add((i + chain) * kLanes, sum[chain]);
  }
  for (; i < length; ++i) sum[0] = add(i * kLanes, sum[0]);
  return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

inline Vec SumVectors(const float* x, int64_t length) {
  return Reduce(length, [&](int64_t i, Vec sum) { return sum + Load(x + i); });
}

inline float Sum(const float* x, int64_t length, int valid) {
  return LaneSum(KeepValid(SumVectors(x, length), valid));
}

inline float SquaredDeviation(const float* x, int64_t length, float center, int valid) {
  const Vec squares = Reduce(length, [&](int64_t i, Vec sum) {
    const Vec deviation = Load(x + i) - center;
    return MulAdd(deviation, deviation, sum);
  });
  return LaneSum(KeepValid(squares, valid));
}

// Needs no `valid`: gradients are zero in the other lanes.
inline GradientSums SumGradient(const float* g, const float* x, int64_t length, float center) {
  const Vec centered = Reduce(
      length, [&](int64_t i, Vec sum) { return MulAdd(Load(g + i), Load(x + i) - center, sum); });
  return {.plain = LaneSum(SumVectors(g, length)), .centered = LaneSum(centered)};
}

inline void Activate(const float* x, const float* residual, int64_t length, Affine affine,
                     bool relu, float* y) {
  const VecAffine normalize(affine);
  for (int64_t i = 0; i < length * kLanes; i += kLanes) {
    Vec v = normalize(Load(x + i));
    if (residual != nullptr) v += Load(residual + i);
    Store(y + i, relu ? Relu(v) : v);
  }
}

inline void Gate(const float* g, const float* y, int64_t length, Sink sink) {
  for (int64_t i = 0; i < length * kLanes; i += kLanes) {
    Vec v = Load(g + i);
    if (y != nullptr) v = Load(y + i) > 0 ? v : Vec{};
    Emit(sink, i, v);
  }
}

inline void NormBackward(const float* g, float g_scale, const float* x, Affine affine,
                         int64_t length, Sink sink) {
  const VecAffine correction(affine);
  for (int64_t i = 0; i < length * kLanes; i += kLanes) {
    Emit(sink, i, MulAdd(Load(g + i), Splat(g_scale), correction(Load(x + i))));
  }
}

inline void Multiply(const float* x, const float* y, int64_t length, Sink sink) {
  for (int64_t i = 0; i < length * kLanes; i += kLanes) Emit(sink, i, Load(x + i) * Load(y + i));
}

}  // namespace podring::kernels::PODRING_ISA

// Group norm. With a sample in each lane, a group's statistics are whole vectors.
#pragma once

#include "executor/engine/kernels/plane.h"

namespace podring::kernels::PODRING_ISA {

inline void NormalizeGroup(const Group& group, float* y) {
  const int64_t plane = group.length * kLanes;
  const auto count = static_cast<float>(group.channels * group.length);
  Vec sum{};
  for (int64_t c = 0; c < group.channels; ++c) sum += SumVectors(group.x + c * plane, group.length);
  const Vec mean = sum / count;
  Vec squares{};
  for (int64_t c = 0; c < group.channels; ++c) {
    squares += Reduce(group.length, [&](int64_t i, Vec total) {
      const Vec deviation = Load(group.x + c * plane + i) - mean;
      return MulAdd(deviation, deviation, total);
    });
  }
  const Vec inverse = 1 / Sqrt(squares / count + group.epsilon);
  Store(group.statistics, mean);
  Store(group.statistics + kLanes, inverse);

  const float* x = group.x;
  for (int64_t c = 0; c < group.channels; ++c, x += plane, y += plane) {
    const Vec scale = inverse * group.weight[c];
    const Vec shift = Splat(group.bias[c]);
    for (int64_t i = 0; i < plane; i += kLanes) {
      Store(y + i, MulAdd(Load(x + i) - mean, scale, shift));
    }
  }
}

// With h = weight * g, and means over the group:
//   dx = (h - mean(h) - (x - mean(x)) * mean(h * (x - mean(x))) / variance) / deviation
inline void NormalizeGroupBackward(const Group& group, const float* g, Sink weight, Sink bias,
                                   Sink input) {
  const int64_t plane = group.length * kLanes;
  const float* x = group.x;
  const Vec mean = Load(group.statistics);
  const Vec inverse = Load(group.statistics + kLanes);
  Vec all_plain{};
  Vec all_centered{};
  for (int64_t c = 0; c < group.channels; ++c) {
    const Vec plain = SumVectors(g + c * plane, group.length);
    const Vec centered = Reduce(group.length, [&](int64_t i, Vec total) {
      return MulAdd(Load(g + c * plane + i), Load(x + c * plane + i) - mean, total);
    });
    if (weight.data != nullptr) EmitFirst(weight, c, Splat(LaneSum(centered * inverse)), 1);
    if (bias.data != nullptr) EmitFirst(bias, c, Splat(LaneSum(plain)), 1);
    all_plain += plain * group.weight[c];
    all_centered += centered * group.weight[c];
  }
  if (input.data == nullptr) return;

  const Vec share = -inverse / static_cast<float>(group.channels * group.length);
  const Vec slope = all_centered * share * inverse * inverse;
  const Vec shift = all_plain * share;
  for (int64_t c = 0; c < group.channels; ++c) {
    const Vec scale = inverse * group.weight[c];
    for (int64_t i = c * plane; i < (c + 1) * plane; i += kLanes) {
      Emit(input, i, MulAdd(Load(g + i), scale, MulAdd(Load(x + i) - mean, slope, shift)));
    }
  }
}

}  // namespace podring::kernels::PODRING_ISA

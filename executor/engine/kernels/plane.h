// Reductions and elementwise work on planes: batch norm, activations, residual add and dropout.
#pragma once

#include "executor/engine/kernels/activation.h"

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

// Calls visit(offset, packed_offset, valid) for the channel's plane in each block.
template <typename F>
[[gnu::always_inline]] inline void ForEachPlane(Channel channel, const F& visit) {
  for (int block = 0; block < channel.blocks; ++block) {
    visit(block * channel.stride, block * channel.length * kLanes,
          channel.samples - block * kLanes);
  }
}

inline float Sum(const Channel& channel, const float* x) {
  Vec total{};
  ForEachPlane(channel, [&](int64_t plane, int64_t /*packed*/, int valid) {
    total += KeepValid(SumVectors(x + plane, channel.length), valid);
  });
  return LaneSum(total);
}

inline float SquaredDeviation(const Channel& channel, const float* x, float center) {
  Vec total{};
  ForEachPlane(channel, [&](int64_t plane, int64_t /*packed*/, int valid) {
    const Vec squares = Reduce(channel.length, [&](int64_t i, Vec sum) {
      const Vec deviation = Load(x + plane + i) - center;
      return MulAdd(deviation, deviation, sum);
    });
    total += KeepValid(squares, valid);
  });
  return LaneSum(total);
}

// Needs no `valid`: gradients are zero in the other lanes.
inline GradientSums SumGradient(const Channel& channel, const float* packed_g, const float* x,
                                float center) {
  Vec totals[2] = {};
  ForEachPlane(channel, [&](int64_t plane, int64_t packed, int /*valid*/) {
    totals[0] += SumVectors(packed_g + packed, channel.length);
    totals[1] += Reduce(channel.length, [&](int64_t i, Vec sum) {
      return MulAdd(Load(packed_g + packed + i), Load(x + plane + i) - center, sum);
    });
  });
  const Vec sums = LaneSums<2>(totals);
  return {.plain = sums[0], .centered = sums[1]};
}

// Calls visit(offset, packed_offset, v) for each vector v of the activation's argument.
template <typename F>
[[gnu::always_inline]] inline void ForEachArgument(const ActivateArgs& settings, const F& visit) {
  const ActivateArgs args = settings;  // A copy cannot alias the stores of `visit`.
  ForEachPlane(args.channel, [&](int64_t plane, int64_t packed, int valid) {
    const VecAffine normalize(args.affine, valid);
    for (int64_t i = 0; i < args.channel.length * kLanes; i += kLanes) {
      Vec v = normalize(Load(args.x + plane + i));
      if (args.residual != nullptr) v += Load(args.residual + plane + i);
      visit(plane + i, packed + i, v);
    }
  });
}

[[gnu::flatten]] inline void Activate(const ActivateArgs& args, float* y) {
  WithActivation(args.activation, [&](auto value, auto /*gradient*/) {
    ForEachArgument(args, [=](int64_t i, int64_t /*packed*/, Vec v) { Store(y + i, value(v)); });
  });
}

// Computes the argument again, which costs less than storing it.
[[gnu::flatten]] inline void ActivateBackward(const ActivateArgs& args, const float* g,
                                              Sink residual, Sink packed) {
  WithActivation(args.activation, [&](auto /*value*/, auto gradient) {
    ForEachArgument(args, [=](int64_t i, int64_t packed_i, Vec v) {
      const Vec result = gradient(v, Load(g + i));
      if (residual.data != nullptr) Emit(residual, i, result);
      if (packed.data != nullptr) Emit(packed, packed_i, result);
    });
  });
}

inline void NormBackward(const Channel& channel, const float* packed_g, float g_scale,
                         const float* x, Affine affine, Sink sink) {
  const int64_t floats = channel.length * kLanes;
  ForEachPlane(channel, [&](int64_t plane, int64_t packed, int valid) {
    const VecAffine correction(affine, valid);
    for (int64_t i = 0; i < floats; i += kLanes) {
      Emit(sink, plane + i,
           MulAdd(Load(packed_g + packed + i), Splat(g_scale), correction(Load(x + plane + i))));
    }
  });
}

inline void Copy(const float* x, int64_t length, Sink sink) {
  for (int64_t i = 0; i < length * kLanes; i += kLanes) Emit(sink, i, Load(x + i));
}

inline void Multiply(const float* x, const float* y, int64_t length, Sink sink) {
  for (int64_t i = 0; i < length * kLanes; i += kLanes) Emit(sink, i, Load(x + i) * Load(y + i));
}

inline void ScalePlanes(const float* x, const float* factors, int64_t planes, int64_t length,
                        Sink sink) {
  for (int64_t plane = 0; plane < planes; ++plane) {
    const Vec factor = Load(factors + plane * kLanes);
    for (int64_t i = plane * length; i < (plane + 1) * length; ++i) {
      Emit(sink, i * kLanes, Load(x + i * kLanes) * factor);
    }
  }
}

inline void DotPlanes(const float* x, const float* y, int64_t planes, int64_t length, Sink sink) {
  for (int64_t plane = 0; plane < planes; ++plane, x += length * kLanes, y += length * kLanes) {
    Emit(sink, plane * kLanes,
         Reduce(length, [&](int64_t i, Vec sum) { return MulAdd(Load(x + i), Load(y + i), sum); }));
  }
}

}  // namespace podring::kernels::PODRING_ISA

// Matrix products for many small calls, which oneDNN's do not suit.
#pragma once

#include "executor/engine/kernels/blocking.h"

namespace podring::kernels::PODRING_ISA {

inline constexpr int kProductVectors = kRegisters == 32 ? 4 : 3;

template <int kRows, int kVectors>
[[gnu::noinline]] void ProductBlock(const ProductArgs& args, int64_t row, int64_t column) {
  const Strides a_strides = args.a_strides;
  const Strides b_strides = args.b_strides;
  const float* a = args.a + row * a_strides.row;
  const float* b = args.b + column * b_strides.column;

  Vec sum[kRows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    const Vec bias = args.bias != nullptr ? Splat(args.bias[row + r]) : Vec{};
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) sum[r][v] = bias;
  }
  for (int64_t k = args.k; k > 0; --k, a += a_strides.column, b += b_strides.row) {
    Vec x[kVectors];
    for (int v = 0; v < kVectors; ++v) x[v] = Load(b + v * b_strides.column);
    for (int r = 0; r < kRows; ++r) {
      const Vec factor = Splat(a[r * a_strides.row]);
      for (int v = 0; v < kVectors; ++v) sum[r][v] = MulAdd(factor, x[v], sum[r][v]);
    }
  }
  const Sink c = args.c;
  const Strides c_strides = args.c_strides;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      Emit(c, (row + r) * c_strides.row + (column + v) * c_strides.column, sum[r][v]);
    }
  }
}

inline void Product(const ProductArgs& args) {
  ForEachGroup<kProductVectors>(args.n, [&]<int kVectors>(int64_t column) {
    ForEachGroup<RowsFor(kVectors)>(
        args.m, [&]<int kRows>(int64_t row) { ProductBlock<kRows, kVectors>(args, row, column); });
  });
}

template <int kRows, int kVectors>
[[gnu::noinline]] void OuterProductBlock(const OuterProductArgs& args, int64_t row,
                                         int64_t column) {
  const int64_t a_stride = args.a_stride;
  const int64_t b_stride = args.b_stride;
  const int64_t c_stride = args.c_stride;
  const Sink c = {.data = args.c.data + row * c_stride + column, .accumulate = args.c.accumulate};

  Vec sum[kRows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      sum[r][v] = Vec{};
      __builtin_prefetch(c.data + r * c_stride + v * kLanes, 1);
    }
  }
  for (const Position* pair = args.pairs; pair != args.pairs + args.num_pairs; ++pair) {
    const float* a = args.a + row * a_stride + pair->output;
    const float* b = args.b + pair->input * b_stride + column;
#pragma GCC unroll 2
    for (int lane = 0; lane < kLanes; ++lane, b += b_stride) {
      Vec x[kVectors];
      for (int v = 0; v < kVectors; ++v) x[v] = Load(b + v * kLanes);
      for (int r = 0; r < kRows; ++r) {
        const Vec factor = Splat(a[r * a_stride + lane]);
        for (int v = 0; v < kVectors; ++v) sum[r][v] = MulAdd(factor, x[v], sum[r][v]);
      }
    }
  }
  constexpr int kLast = kVectors - 1;
  const int64_t remaining = args.n - column - kLast * kLanes;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kLast; ++v) Emit(c, r * c_stride + v * kLanes, sum[r][v]);
    EmitFirst(c, r * c_stride + kLast * kLanes, sum[r][kLast], remaining);
  }
}

inline void OuterProduct(const OuterProductArgs& args) {
  assert(args.b_stride >= (args.n + kLanes - 1) / kLanes * kLanes);
  ForEachGroup<kProductVectors>((args.n + kLanes - 1) / kLanes, [&]<int kVectors>(int64_t vector) {
    ForEachGroup<RowsFor(kVectors)>(args.m, [&]<int kRows>(int64_t row) {
      OuterProductBlock<kRows, kVectors>(args, row, vector * kLanes);
    });
  });
}

inline int64_t Exercise(int64_t rounds) {
  // More independent chains than any core has multiplications under way.
  constexpr int kChains = kRegisters * 3 / 4;
  const Vec half = InRegister(Splat(0.5F));
  Vec chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = Splat(static_cast<float>(rounds + i));
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (Vec& v : chains) v = MulAdd(v, half, half);
  }
  Vec total{};
#pragma GCC unroll 24
  for (const Vec v : chains) total += v;
  const volatile float used = LaneSum(total);
  static_cast<void>(used);
  return rounds * kChains * kLanes * 2;
}

}  // namespace podring::kernels::PODRING_ISA

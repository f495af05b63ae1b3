// Matrix products for many small calls, which oneDNN's do not suit.
#pragma once

#include "executor/engine/kernels/blocking.h"

namespace podring::kernels::PODRING_ISA {

inline constexpr int kProductVectors = kRegisters == 32 ? 4 : 3;

template <int kRows, int kVectors>
[[gnu::noinline]] void ProductBlock(const ProductArgs& args, int64_t row, int64_t column) {
  const int64_t n = args.n;
  const int64_t m_stride = args.a_m_stride;
  const float* a = args.a + row * m_stride;
  const float* b = args.b + column;

  Vec sum[kRows][kVectors];
  for (int r = 0; r < kRows; ++r) {
    for (int v = 0; v < kVectors; ++v) sum[r][v] = Vec{};
  }
  for (int64_t k = args.k; k > 0; --k, a += args.a_k_stride, b += n) {
    Vec x[kVectors];
    for (int v = 0; v < kVectors; ++v) x[v] = Load(b + v * kLanes);
    for (int r = 0; r < kRows; ++r) {
      const Vec factor = Splat(a[r * m_stride]);
      for (int v = 0; v < kVectors; ++v) sum[r][v] = MulAdd(factor, x[v], sum[r][v]);
    }
  }
  float* c = args.c + row * n + column;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) Store(c + r * n + v * kLanes, sum[r][v]);
  }
}

inline void Product(const ProductArgs& args) {
  ForEachGroup<kProductVectors>(args.n / kLanes, [&]<int kVectors>(int64_t vector) {
    ForEachGroup<RowsFor(kVectors)>(args.m, [&]<int kRows>(int64_t row) {
      ProductBlock<kRows, kVectors>(args, row, vector * kLanes);
    });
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
  ForEachGroup<kProductVectors>((args.n + kLanes - 1) / kLanes, [&]<int kVectors>(int64_t vector) {
    ForEachGroup<RowsFor(kVectors)>(args.m, [&]<int kRows>(int64_t row) {
      OuterProductBlock<kRows, kVectors>(args, row, vector * kLanes);
    });
  });
}

}  // namespace podring::kernels::PODRING_ISA

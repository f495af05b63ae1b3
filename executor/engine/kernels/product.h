// A matrix product for many small calls, which oneDNN's does not suit.
#pragma once

#include "executor/engine/kernels/blocking.h"

namespace podring::kernels::PODRING_ISA {

inline constexpr int kProductRows = kRegisters == 32 ? 6 : 4;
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
    ForEachGroup<kProductRows>(args.m, [&]<int kRows>(int64_t row) {
      ProductBlock<kRows, kVectors>(args, row, vector * kLanes);
    });
  });
}

}  // namespace podring::kernels::PODRING_ISA

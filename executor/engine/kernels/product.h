// A matrix product for what oneDNN's does not suit: many small calls, and fetching memory for the
// work that follows.
#pragma once

#include "executor/engine/kernels/blocking.h"

namespace podring::kernels::PODRING_ISA {

inline constexpr int kProductRows = kRegisters == 32 ? 6 : 4;
inline constexpr int kProductVectors = kRegisters == 32 ? 4 : 3;
inline constexpr int64_t kLineFloats = 16;

// `fetched` counts the floats of each stream that have been asked for.
template <int kRows, int kVectors, bool kFetch>
[[gnu::noinline]] void ProductBlock(const ProductArgs& args, int64_t row, int64_t column,
                                    int64_t& fetched) {
  const int64_t n = args.n;
  const int64_t m_stride = args.a_m_stride;
  const float* a = args.a + row * m_stride;
  const float* b = args.b + column;
  const auto [first, second, third] = args.streams;
  int64_t next = fetched;
  // In step with the results, and a line at a time: a burst would stall the loads below.
  fetched += kRows * kVectors * kLanes;
  const int64_t last = fetched;

  Vec sum[kRows][kVectors];
  for (int r = 0; r < kRows; ++r) {
    for (int v = 0; v < kVectors; ++v) sum[r][v] = Vec{};
  }
  for (int64_t k = args.k; k > 0; --k, a += args.a_k_stride, b += n) {
    if (kFetch && next < last) {
      __builtin_prefetch(first + next, 0, 2);
      __builtin_prefetch(second + next, 0, 2);
      __builtin_prefetch(third + next, 0, 2);
      next += kLineFloats;
    }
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

template <bool kFetch>
void ProductWith(const ProductArgs& args) {
  int64_t fetched = 0;
  const auto panel = [&]<int kVectors>(int64_t column) {
    ForEachGroup<kProductRows>(args.m, [&]<int kRows>(int64_t row) {
      ProductBlock<kRows, kVectors, kFetch>(args, row, column, fetched);
    });
  };
  ForEachGroup<kProductVectors>(args.n / kLanes, [&]<int kVectors>(int64_t vector) {
    panel.template operator()<kVectors>(vector * kLanes);
  });
  // A last vector that overlaps the one before it.
  if (args.n % kLanes != 0) panel.template operator()<1>(args.n - kLanes);
}

inline void Product(const ProductArgs& args) {
  (args.streams[0] != nullptr ? ProductWith<true> : ProductWith<false>)(args);
}

}  // namespace podring::kernels::PODRING_ISA

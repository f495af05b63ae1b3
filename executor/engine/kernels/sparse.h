// Products with a gradient that ReLU or max pooling has left mostly zero.
#pragma once

#include "executor/engine/kernels/blocking.h"

namespace podring::kernels::PODRING_ISA {

// Each multiplication needs a load of its own, so more accumulators would gain nothing.
inline constexpr int kSparseAccumulators = 12;
inline constexpr int kSparseRows = 5;

#if defined(__AVX2__) && !defined(__AVX512F__)
// For each mask of 8 lanes, the numbers of its set lanes, in 4 bits each.
struct SetLanes {
  uint32_t of[256] = {};
  constexpr SetLanes() {
    for (uint32_t mask = 0; mask < 256; ++mask) {
      for (uint32_t lane = 8; lane-- > 0;) {
        if ((mask >> lane & 1) != 0) of[mask] = of[mask] << 4 | lane;
      }
    }
  }
};
inline constexpr SetLanes kSetLanes;
#endif

// Appends the lanes whose value is not zero. May write a whole vector, however few they are.
inline void AppendNonzero(Vec values, IntVec offsets, SparseRow& row) {
#if defined(__AVX512F__)
  const __mmask16 keep = _mm512_cmp_ps_mask(values, Vec{}, _CMP_NEQ_UQ);
  Store(row.values + row.size, _mm512_maskz_compress_ps(keep, values));
  _mm512_storeu_si512(row.offsets + row.size, _mm512_maskz_compress_epi32(keep, __m512i(offsets)));
  row.size += __builtin_popcount(keep);
#elif defined(__AVX2__)
  const int keep = _mm256_movemask_ps(_mm256_cmp_ps(values, Vec{}, _CMP_NEQ_UQ));
  const auto order = __m256i(static_cast<int32_t>(kSetLanes.of[keep]) >> LaneNumbers() * 4);
  Store(row.values + row.size, _mm256_permutevar8x32_ps(values, order));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(row.offsets + row.size),
                      _mm256_permutevar8x32_epi32(__m256i(offsets), order));
  row.size += __builtin_popcount(keep);
#else
  for (int lane = 0; lane < kLanes; ++lane) {
    row.values[row.size] = values[lane];
    row.offsets[row.size] = offsets[lane];
    row.size += values[lane] != 0 ? 1 : 0;
  }
#endif
}

inline void ListNonzeros(const float* values, int64_t length, int32_t stride, SparseRow& list) {
  SparseRow row = {.values = list.values, .offsets = list.offsets};
  IntVec offsets = LaneNumbers() * stride;
  for (int64_t i = 0; i < length; ++i, offsets += kLanes * stride) {
    AppendNonzero(Load(values + i * kLanes), offsets, row);
  }
  list.size = row.size;
}

inline float ListWinners(const WinnersArgs& settings, SparseRow& list) {
  assert(IsAligned(settings.winners));
  const WinnersArgs args = settings;  // A copy cannot alias the stores below.
  SparseRow row = {.values = list.values, .offsets = list.offsets};
  const IntVec samples = LaneNumbers() * args.sample_stride;
  Vec sum{};
  for (int64_t i = 0; i < args.length; ++i) {
    const IntVec winner = *reinterpret_cast<const IntVec*>(args.winners + i * kLanes);
    const Vec gradient = winner >= 0 ? Load(args.gradient + i * kLanes) : Vec{};
    const IntVec shift = (winner > 1 ? args.down : 0) + ((winner & 1) != 0 ? args.right : 0);
    AppendNonzero(gradient, samples + args.corners[i] + shift, row);
    sum += gradient;
  }
  list.size = row.size;
  return LaneSum(sum);
}

// `fetched` counts the floats of each stream that have been asked for.
template <int kRows, int kVectors, bool kFetch>
[[gnu::noinline]] void SparsePanel(const SparseProductArgs& args, int64_t row, int64_t column,
                                   int64_t& fetched) {
  const auto [first, second, third] = args.streams;
  const int64_t stride = args.row_stride;
  const float* b = args.b + row * stride + column;
  for (int64_t i = 0; i < args.m; ++i) {
    // In step with the results, and a line at a time: a burst would stall the loads below.
    int64_t next = fetched;
    const int64_t last = fetched += int64_t{kRows} * kVectors * kLanes;

    const SparseRow a = args.a[i];
    Vec sum[kRows * kVectors];
#pragma GCC unroll 12
    for (Vec& v : sum) v = Vec{};
    if constexpr (kRows == 1 && !kFetch) {
      for (int v = 0; v < kVectors * kLanes; v += kLineFloats) {
        __builtin_prefetch(args.c.data + (i * args.rows + row) * args.width + column + v, 1);
      }
    }
    for (int64_t entry = 0; entry < a.size; ++entry) {
      if (kFetch && next < last) {
        __builtin_prefetch(first + next, 0, 2);
        __builtin_prefetch(second + next, 0, 2);
        __builtin_prefetch(third + next, 0, 2);
        next += kLineFloats;
      }
      const Vec factor = Splat(a.values[entry]);
      const float* patch = b + a.offsets[entry];
#pragma GCC unroll 12
      for (int v = 0; v < kRows * kVectors; ++v) {
        sum[v] =
            MulAdd(factor, Load(patch + v / kVectors * stride + v % kVectors * kLanes), sum[v]);
      }
    }
    const Sink c = args.c;
    const int64_t width = args.width;
    const int64_t corner = (i * args.rows + row) * width + column;
#pragma GCC unroll 12
    for (int v = 0; v < kRows * kVectors; ++v) {
      Emit(c, corner + v / kVectors * width + v % kVectors * kLanes, sum[v]);
    }
  }
}

inline void SparseProduct(const SparseProductArgs& args) {
  assert(args.width >= kLanes);
  assert(!args.c.accumulate || args.width % kLanes == 0);
  int64_t fetched = 0;
  ForEachGroup<kSparseRows>(args.rows, [&]<int kRows>(int64_t row) {
    const auto panel = [&]<int kVectors>(int64_t column) {
      (args.streams[0] != nullptr
           ? SparsePanel<kRows, kVectors, kRows == 1>
           : SparsePanel<kRows, kVectors, false>)(args, row, column, fetched);
    };
    ForEachGroup<kSparseAccumulators / kRows>(
        args.width / kLanes, [&]<int kVectors>(int64_t vector) {
          panel.template operator()<kVectors>(vector * kLanes);
        });
    // A last vector that overlaps the one before it.
    if (args.width % kLanes != 0) panel.template operator()<1>(args.width - kLanes);
  });
}

}  // namespace podring::kernels::PODRING_ISA

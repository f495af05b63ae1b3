#pragma once

#include "executor/engine/kernels/plane.h"

namespace podring::kernels::PODRING_ISA {

// Calls visit(place, offset) for the pixels under the window at (y, x), in row-major order.
// With kTiled2x2 the window is a constant and needs no clipping.
template <bool kTiled2x2, typename F>
[[gnu::always_inline]] inline void ForWindow(const Pooling& pool, int y, int x, const F& visit) {
  const int top = kTiled2x2 ? 2 * y : y * pool.stride - pool.padding;
  const int left = kTiled2x2 ? 2 * x : x * pool.stride - pool.padding;
  const auto walk = [&](int size, int first_dy, int end_dy, int first_dx, int end_dx) {
    for (int dy = first_dy; dy < end_dy; ++dy) {
      for (int dx = first_dx; dx < end_dx; ++dx) {
        visit(dy * size + dx, (int64_t{top + dy} * pool.width + left + dx) * kLanes);
      }
    }
  };
  if (kTiled2x2) return walk(2, 0, 2, 0, 2);
  // The commonest other window, which constant bounds unroll.
  if (pool.size == 3 && top >= 0 && left >= 0 && top + 3 <= pool.height && left + 3 <= pool.width) {
    return walk(3, 0, 3, 0, 3);
  }
  walk(pool.size, -Min(top, 0), Min(pool.size, pool.height - top), -Min(left, 0),
       Min(pool.size, pool.width - left));
}

// Whether 2x2 windows cover each pixel exactly once.
inline bool IsTiled2x2(const Pooling& pool) {
  return pool.size == 2 && pool.stride == 2 && pool.padding == 0 && pool.height % 2 == 0 &&
         pool.width % 2 == 0;
}

// For windows that overlap or leave gaps.
inline Sink Cleared(Sink sink, const Pooling& pool) {
  if (!sink.accumulate) __builtin_memset(sink.data, 0, sizeof(Vec) * pool.height * pool.width);
  return {.data = sink.data, .accumulate = true};
}

// As in PyTorch, the first of equal values wins, and NaN beats all.
template <bool kTiled2x2>
[[gnu::flatten]] void MaxPoolWith(const float* x, const Pooling pool, const VecAffine normalize,
                                  bool relu, float* y, int32_t* winners) {
  for (int row = 0; row < pool.out_height; ++row) {
    for (int column = 0; column < pool.out_width; ++column, y += kLanes, winners += kLanes) {
      Vec best{};
      IntVec winner{};
      bool first = true;
      ForWindow<kTiled2x2>(pool, row, column, [&](int place, int64_t offset) {
        const Vec v = normalize(Load(x + offset));
        // NOLINTNEXTLINE(misc-redundant-expression): true only for NaN.
        const IntVec wins = first ? ~IntVec{} : (v > best) | (v != v);
        best = wins < 0 ? v : best;
        winner = wins < 0 ? place + IntVec{} : winner;
        first = false;
      });
      Store(y, relu ? Relu(best) : best);
      if (relu) winner = best > 0 ? winner : ~IntVec{};
      *reinterpret_cast<IntVec*>(winners) = winner;
    }
  }
}

inline void MaxPool(const float* x, const Pooling& pool, Affine affine, int valid, bool relu,
                    float* y, int32_t* winners) {
  assert(IsAligned(winners));
  (IsTiled2x2(pool) ? MaxPoolWith<true> : MaxPoolWith<false>)(x, pool, {affine, valid}, relu, y,
                                                              winners);
}

template <bool kTiled2x2>
[[gnu::flatten]] void MaxPoolBackwardWith(const float* g, const int32_t* winners,
                                          const Pooling pool, Sink sink) {
  if (!kTiled2x2) sink = Cleared(sink, pool);
  for (int row = 0; row < pool.out_height; ++row) {
    for (int column = 0; column < pool.out_width; ++column, g += kLanes, winners += kLanes) {
      const Vec gradient = Load(g);
      const IntVec winner = *reinterpret_cast<const IntVec*>(winners);
      ForWindow<kTiled2x2>(pool, row, column, [&](int place, int64_t offset) {
        Emit(sink, offset, winner == place ? gradient : Vec{});
      });
    }
  }
}

inline void MaxPoolBackward(const float* g, const int32_t* winners, const Pooling& pool,
                            Sink sink) {
  assert(IsAligned(winners));
  (IsTiled2x2(pool) ? MaxPoolBackwardWith<true> : MaxPoolBackwardWith<false>)(g, winners, pool,
                                                                              sink);
}

// One over the number of pixels that the window at (y, x) counts.
inline float ShareInWindow(const Pooling& pool, bool counts_padding, int y, int x) {
  const auto inside = [&](int place, int extent) {
    const int first = place * pool.stride - pool.padding;
    return counts_padding ? pool.size : Min(first + pool.size, extent) + Min(-first, 0);
  };
  return 1 / static_cast<float>(inside(y, pool.height) * inside(x, pool.width));
}

template <bool kTiled2x2>
[[gnu::flatten]] void AveragePoolWith(const float* x, const Pooling pool, bool counts_padding,
                                      float* y) {
  for (int row = 0; row < pool.out_height; ++row) {
    for (int column = 0; column < pool.out_width; ++column, y += kLanes) {
      Vec sum{};
      ForWindow<kTiled2x2>(pool, row, column,
                           [&](int /*place*/, int64_t offset) { sum += Load(x + offset); });
      Store(y, sum * (kTiled2x2 ? 0.25F : ShareInWindow(pool, counts_padding, row, column)));
    }
  }
}

inline void AveragePool(const float* x, const Pooling& pool, bool counts_padding, float* y) {
  (IsTiled2x2(pool) ? AveragePoolWith<true> : AveragePoolWith<false>)(x, pool, counts_padding, y);
}

template <bool kTiled2x2>
[[gnu::flatten]] void AveragePoolBackwardWith(const float* g, const Pooling pool,
                                              bool counts_padding, Sink sink) {
  if (!kTiled2x2) sink = Cleared(sink, pool);
  for (int row = 0; row < pool.out_height; ++row) {
    for (int column = 0; column < pool.out_width; ++column, g += kLanes) {
      const Vec share =
          Load(g) * (kTiled2x2 ? 0.25F : ShareInWindow(pool, counts_padding, row, column));
      ForWindow<kTiled2x2>(pool, row, column,
                           [&](int /*place*/, int64_t offset) { Emit(sink, offset, share); });
    }
  }
}

inline void AveragePoolBackward(const float* g, const Pooling& pool, bool counts_padding,
                                Sink sink) {
  (IsTiled2x2(pool) ? AveragePoolBackwardWith<true>
                    : AveragePoolBackwardWith<false>)(g, pool, counts_padding, sink);
}

inline void AveragePlanes(const float* x, int64_t planes, int64_t length, float* y) {
  for (int64_t plane = 0; plane < planes; ++plane, x += length * kLanes) {
    Store(y + plane * kLanes, SumVectors(x, length) / static_cast<float>(length));
  }
}

inline void AveragePlanesBackward(const float* g, int64_t planes, int64_t length, Sink sink) {
  for (int64_t plane = 0; plane < planes; ++plane, sink.data += length * kLanes) {
    const Vec share = Load(g + plane * kLanes) / static_cast<float>(length);
    for (int64_t i = 0; i < length * kLanes; i += kLanes) Emit(sink, i, share);
  }
}

}  // namespace podring::kernels::PODRING_ISA

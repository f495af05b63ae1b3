// The transforms of Winograd's F(2x2, 3x3), as in Lavin and Gray, "Fast Algorithms for
// Convolutional Neural Networks". Each is applied along one axis and then the other.
#pragma once

#include "executor/engine/kernels/vector.h"

namespace podring::kernels::PODRING_ISA {

struct Four {
  Vec v[4];
};
struct Two {
  Vec v[2];
};

inline Four WeightTerms(Vec a, Vec b, Vec c) {
  return {a, (a + c + b) * 0.5F, (a + c - b) * 0.5F, c};
}
inline Four InputTerms(Vec a, Vec b, Vec c, Vec d) { return {a - c, b + c, c - b, b - d}; }
inline Two Results(Vec a, Vec b, Vec c, Vec d) { return {a + b + c, b - c - d}; }

inline bool Within(int pixel, int extent) { return pixel >= 0 && pixel < extent; }

inline void WinogradWeights(const float* weights, int64_t filters, float* terms,
                            int64_t term_stride) {
  for (int64_t first = 0; first < filters; first += kLanes) {
    Vec w[9] = {};
    for (int lane = 0; lane < kLanes && first + lane < filters; ++lane) {
      for (int i = 0; i < 9; ++i) w[i][lane] = weights[(first + lane) * 9 + i];
    }
    Four rows[3];
    for (int y = 0; y < 3; ++y) rows[y] = WeightTerms(w[3 * y], w[3 * y + 1], w[3 * y + 2]);
    for (int x = 0; x < 4; ++x) {
      const Four column = WeightTerms(rows[0].v[x], rows[1].v[x], rows[2].v[x]);
      for (int y = 0; y < 4; ++y) Store(terms + (4 * y + x) * term_stride + first, column.v[y]);
    }
  }
}

inline void WinogradInput(const WinogradArgs& settings, const float* image, int padding) {
  const WinogradArgs args = settings;  // A copy cannot alias the stores below.
  float* terms = args.terms;
  for (int64_t c = 0; c < args.channels; ++c, image += args.height * args.width * kLanes) {
    for (int64_t tile = 0; tile < args.num_tiles; ++tile, terms += kLanes) {
      const int top = args.tiles[tile].y - padding;
      const int left = args.tiles[tile].x - padding;
      Four rows[4];
#pragma GCC unroll 4
      for (int y = 0; y < 4; ++y) {
        const int64_t row = int64_t{top + y} * args.width + left;
        const auto pixel = [&](int x) {
          return Within(left + x, args.width) ? Load(image + (row + x) * kLanes) : Vec{};
        };
        rows[y] = Within(top + y, args.height) ? InputTerms(pixel(0), pixel(1), pixel(2), pixel(3))
                                               : Four{};
      }
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x) {
        const Four column = InputTerms(rows[0].v[x], rows[1].v[x], rows[2].v[x], rows[3].v[x]);
#pragma GCC unroll 4
        for (int y = 0; y < 4; ++y) Store(terms + (4 * y + x) * args.term_stride, column.v[y]);
      }
    }
  }
}

inline void WinogradOutput(const WinogradArgs& settings, const float* bias, Sink image) {
  const WinogradArgs args = settings;
  const float* terms = args.terms;
  for (int64_t c = 0; c < args.channels; ++c, image.data += args.height * args.width * kLanes) {
    const float shift = bias != nullptr ? bias[c] : 0;
    for (int64_t tile = 0; tile < args.num_tiles; ++tile, terms += kLanes) {
      const auto term = [&](int i) { return Load(terms + i * args.term_stride); };
      Two columns[4];
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x) {
        columns[x] = Results(term(x), term(4 + x), term(8 + x), term(12 + x));
      }
      const auto [top, left] = args.tiles[tile];
#pragma GCC unroll 2
      for (int y = 0; y < 2; ++y) {
        if (top + y == args.height) break;
        const Two row = Results(columns[0].v[y], columns[1].v[y], columns[2].v[y], columns[3].v[y]);
        const int64_t offset = (int64_t{top + y} * args.width + left) * kLanes;
        Emit(image, offset, row.v[0] + shift);
        if (left + 1 < args.width) Emit(image, offset + kLanes, row.v[1] + shift);
      }
    }
  }
}

}  // namespace podring::kernels::PODRING_ISA

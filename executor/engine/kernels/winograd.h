// The transforms of Winograd's F(2x2, 3x3), as in Lavin and Gray, "Fast Algorithms for
// Convolutional Neural Networks". Each is applied along one axis and then the other.
#pragma once

#include "executor/engine/kernels/layout.h"

namespace podring::kernels::PODRING_ISA {

struct Four {
  Vec v[4];
};
struct Three {
  Vec v[3];
};
struct Two {
  Vec v[2];
};

inline Four WeightTerms(Vec a, Vec b, Vec c) {
  return {a, (a + c + b) * 0.5F, (a + c - b) * 0.5F, c};
}
inline Four InputTerms(Vec a, Vec b, Vec c, Vec d) { return {a - c, b + c, c - b, b - d}; }
inline Two Results(Vec a, Vec b, Vec c, Vec d) { return {a + b + c, b - c - d}; }

inline Three WeightTermsAdjoint(Vec a, Vec b, Vec c, Vec d) {
  return {a + (b + c) * 0.5F, (b - c) * 0.5F, d + (b + c) * 0.5F};
}
inline Four ResultsAdjoint(Vec a, Vec b) { return {a, a + b, a - b, -b}; }

inline bool Within(int pixel, int extent) { return pixel >= 0 && pixel < extent; }

inline int64_t PlaneFloats(const WinogradArgs& args) {
  return int64_t{args.height} * args.width * kLanes;
}

// Of the pixel at (y, x) in the first channel of a block.
inline int64_t PixelOffset(const WinogradArgs& args, int64_t block, int64_t y, int64_t x) {
  return block * args.channels * PlaneFloats(args) + (y * args.width + x) * kLanes;
}

// So many filters at a time are held as [tap][filter].
inline constexpr int64_t kFilterBatch = 128;

inline void WinogradWeights(const float* weights, int64_t filters, float* terms,
                            int64_t term_stride) {
  float taps[9][kFilterBatch] = {};
  for (int64_t first = 0; first < filters; first += kFilterBatch, terms += kFilterBatch) {
    const int64_t count = Min(kFilterBatch, filters - first);
    Transpose(weights + 9 * first, 9, count, 9, {.data = taps[0]}, kFilterBatch);
    for (int64_t i = 0; i < count; i += kLanes) {
      const auto tap = [&](int place) { return Load(taps[place] + i); };
      Four rows[3];
      for (int y = 0; y < 3; ++y) rows[y] = WeightTerms(tap(3 * y), tap(3 * y + 1), tap(3 * y + 2));
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x) {
        const Four column = WeightTerms(rows[0].v[x], rows[1].v[x], rows[2].v[x]);
        for (int y = 0; y < 4; ++y) Store(terms + (4 * y + x) * term_stride + i, column.v[y]);
      }
    }
  }
}

inline void WinogradInput(const WinogradArgs& settings, const float* image, int padding) {
  const WinogradArgs args = settings;  // A copy cannot alias the stores below.
  float* terms = args.terms;
  for (int64_t c = 0; c < args.channels; ++c, image += PlaneFloats(args)) {
    for (int64_t tile = 0; tile < args.num_tiles; ++tile, terms += kLanes) {
      const int top = args.tiles[tile].y - padding;
      const int left = args.tiles[tile].x - padding;
      const int64_t corner = PixelOffset(args, args.tiles[tile].block, top, left);
      Four rows[4];
#pragma GCC unroll 4
      for (int y = 0; y < 4; ++y) {
        const int64_t row = corner + int64_t{y} * args.width * kLanes;
        const auto pixel = [&](int x) {
          return Within(left + x, args.width) ? Load(image + (row + x * kLanes)) : Vec{};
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
  for (int64_t c = 0; c < args.channels; ++c, image.data += PlaneFloats(args)) {
    const float shift = bias != nullptr ? bias[c] : 0;
    for (int64_t tile = 0; tile < args.num_tiles; ++tile, terms += kLanes) {
      const auto term = [&](int i) { return Load(terms + i * args.term_stride); };
      Two columns[4];
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x) {
        columns[x] = Results(term(x), term(4 + x), term(8 + x), term(12 + x));
      }
      const auto [block, top, left] = args.tiles[tile];
#pragma GCC unroll 2
      for (int y = 0; y < 2; ++y) {
        if (top + y == args.height) break;
        const Two row = Results(columns[0].v[y], columns[1].v[y], columns[2].v[y], columns[3].v[y]);
        const int64_t offset = PixelOffset(args, block, top + y, left);
        Emit(image, offset, row.v[0] + shift);
        if (left + 1 < args.width) Emit(image, offset + kLanes, row.v[1] + shift);
      }
    }
  }
}

// One pixel of up to kLanes channels, as a vector of those channels for each sample.
inline void PixelBySample(const float* pixel, int64_t channels, int64_t stride,
                          Vec (&samples)[kLanes]) {
  Vec square[kLanes];
#pragma GCC unroll 16
  for (int c = 0; c < kLanes; ++c) square[c] = c < channels ? Load(pixel + c * stride) : Vec{};
  TransposeSquare(square);
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes; ++lane) samples[lane] = square[lane];
}

inline void WinogradRows(const WinogradArgs& settings, const float* image, int64_t row_stride) {
  const WinogradArgs args = settings;
  const int64_t plane = PlaneFloats(args);
  for (int64_t c = 0; c < args.channels; c += kLanes, image += kLanes * plane) {
    float* terms = args.terms + c;
    for (int64_t tile = 0; tile < args.num_tiles; ++tile) {
      Vec pixels[4][kLanes];
      for (int i = 0; i < 4; ++i) {
        const int64_t y = args.tiles[tile].y + i / 2;
        const int64_t x = args.tiles[tile].x + i % 2;
        PixelBySample(image + PixelOffset(args, args.tiles[tile].block, y, x),
                      y < args.height && x < args.width ? args.channels - c : 0, plane, pixels[i]);
      }
      for (int lane = 0; lane < kLanes; ++lane, terms += row_stride) {
        const Four top = ResultsAdjoint(pixels[0][lane], pixels[1][lane]);
        const Four bottom = ResultsAdjoint(pixels[2][lane], pixels[3][lane]);
#pragma GCC unroll 4
        for (int x = 0; x < 4; ++x) {
          const Four column = ResultsAdjoint(top.v[x], bottom.v[x]);
#pragma GCC unroll 4
          for (int y = 0; y < 4; ++y) Store(terms + (4 * y + x) * args.term_stride, column.v[y]);
        }
      }
    }
  }
}

inline void WinogradGradient(const WinogradSums& settings, int64_t filters, float* gradient) {
  const WinogradSums sums = settings;
  float taps[9][kFilterBatch];
  for (int64_t first = 0; first < filters; first += kFilterBatch) {
    const int64_t count = Min(kFilterBatch, filters - first);
    for (int64_t i = 0; i < count; i += kLanes) {
      const auto term = [&](int index) {
        const float* terms = sums.terms + index * sums.term_stride + first + i;
        Vec total = Load(terms);
        for (int64_t sum = 1; sum < sums.count; ++sum) total += Load(terms + sum * sums.stride);
        return total;
      };
      Three columns[4];
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x) {
        columns[x] = WeightTermsAdjoint(term(x), term(4 + x), term(8 + x), term(12 + x));
      }
#pragma GCC unroll 3
      for (int y = 0; y < 3; ++y) {
        const Three row =
            WeightTermsAdjoint(columns[0].v[y], columns[1].v[y], columns[2].v[y], columns[3].v[y]);
        for (int x = 0; x < 3; ++x) Store(taps[3 * y + x] + i, row.v[x]);
      }
    }
    Transpose(taps[0], kFilterBatch, 9, count, {.data = gradient + 9 * first}, 9);
  }
}

}  // namespace podring::kernels::PODRING_ISA

// Winograd's transforms of filters and images, for tiles of kTile x kTile results.
#pragma once

#include "executor/engine/kernels/layout.h"
#include "executor/engine/kernels/winograd_axis.h"

namespace podring::kernels::PODRING_ISA {

inline int64_t PlaneFloats(const WinogradArgs& args) {
  return int64_t{args.height} * args.width * kLanes;
}

// Where the pixels of a tile's square are in the first channel, in the order of its transform.
template <int kSide>
class Square {
 public:
  Square() = default;
  Square(const WinogradArgs& args, Corner tile, int padding) {
    for (int i = 0; i < kSide; ++i) {
      const int64_t distance = (args.mirrored ? kSide - 1 - i : i) - padding;
      const int64_t y = tile.y + distance;
      const int64_t x = tile.x + distance;
      const int64_t row = tile.block * args.channels * PlaneFloats(args) + y * args.width * kLanes;
      rows_[i] = y >= 0 && y < args.height ? row : kOutside;
      columns_[i] = x >= 0 && x < args.width ? x * kLanes : kOutside;
    }
  }

  // Negative outside the image.
  int64_t Offset(int y, int x) const { return rows_[y] + columns_[x]; }

  void Prefetch(const float* plane) const {
#pragma GCC unroll 6
    for (int y = 0; y < kSide; ++y) {
#pragma GCC unroll 6
      for (int x = 0; x < kSide; x += kLineFloats / kLanes) {
        __builtin_prefetch(plane + (Offset(y, x) >= 0 ? Offset(y, x) : 0));
      }
    }
  }

 private:
  static constexpr int64_t kOutside = INT64_MIN / 2;

  int64_t rows_[kSide];
  int64_t columns_[kSide];
};

// Calls visit(square, channel, offset of its terms), one channel after the other. The hardware
// cannot foresee the jump to the next channel of `image`, so that is fetched meanwhile.
template <int kSide, typename F>
[[gnu::always_inline]] inline void ForEachSquare(const WinogradArgs& args, const float* image,
                                                 int padding, const F& visit) {
  assert(args.num_tiles <= kMaxWinogradTiles);
  Square<kSide> squares[kMaxWinogradTiles];
  const int64_t tiles = args.num_tiles;
  for (int64_t i = 0; i < tiles; ++i) squares[i] = {args, args.tiles[i], padding};
  for (int64_t c = 0, channels = args.channels; c < channels; ++c) {
    if (c + 1 < channels) image += PlaneFloats(args);
    for (int64_t i = 0; i < tiles; ++i) {
      squares[i].Prefetch(image);
      visit(squares[i], c, (c * tiles + i) * kLanes);
    }
  }
}

// So many filters at a time are held as [tap][filter].
inline constexpr int64_t kFilterBatch = 128;

template <int kTile>
[[gnu::flatten]] void WinogradWeights(const float* weights, int64_t filters, float* terms,
                                      int64_t term_stride) {
  constexpr int kSide = kTile + 2;
  assert(term_stride >= (filters + kLanes - 1) / kLanes * kLanes);
  float taps[9][kFilterBatch] = {};
  for (int64_t first = 0; first < filters; first += kFilterBatch, terms += kFilterBatch) {
    const int64_t count = Min(kFilterBatch, filters - first);
    Transpose(weights + 9 * first, 9, count, 9, {.data = taps[0]}, kFilterBatch);
    for (int64_t i = 0; i < count; i += kLanes) {
      TransformSquare<3, kSide, Axis<kTile>::WeightTerms>(
          [&](int y, int x) { return Load(taps[3 * y + x] + i); },
          [&](int y, int x, Vec v) { Store(terms + (kSide * y + x) * term_stride + i, v); });
    }
  }
}

template <int kTile>
[[gnu::flatten]] void WinogradInput(const WinogradArgs& settings, const float* image, int padding) {
  constexpr int kSide = kTile + 2;
  const WinogradArgs args = settings;  // A copy cannot alias the stores below.
  ForEachSquare<kSide>(
      args, image, padding, [&](const Square<kSide>& patch, int64_t c, int64_t offset) {
        const float* plane = image + c * PlaneFloats(args);
        float* term = args.terms + offset;
        TransformSquare<kSide, kSide, Axis<kTile>::InputTerms>(
            [&](int y, int x) {
              return patch.Offset(y, x) >= 0 ? Load(plane + patch.Offset(y, x)) : Vec{};
            },
            [&](int y, int x, Vec v) { Store(term + (kSide * y + x) * args.term_stride, v); });
      });
}

template <int kTile>
[[gnu::flatten]] void WinogradOutput(const WinogradArgs& settings, const float* bias, Sink image) {
  constexpr int kSide = kTile + 2;
  const WinogradArgs args = settings;
  ForEachSquare<kTile>(
      args, image.data, 0, [&](const Square<kTile>& tile, int64_t c, int64_t offset) {
        const Sink plane = {.data = image.data + c * PlaneFloats(args),
                            .accumulate = image.accumulate};
        const float* term = args.terms + offset;
        const float shift = bias != nullptr ? bias[c] : 0;
        TransformSquare<kSide, kTile, Axis<kTile>::Results>(
            [&](int y, int x) { return Load(term + (kSide * y + x) * args.term_stride); },
            [&](int y, int x, Vec v) {
              if (tile.Offset(y, x) >= 0) Emit(plane, tile.Offset(y, x), v + shift);
            });
      });
}

// One pixel of up to kLanes channels, as a vector of those channels for each sample.
[[gnu::noinline]] inline void PixelBySample(const float* pixel, int64_t channels, int64_t stride,
                                            Vec (&samples)[kLanes]) {
  Vec square[kLanes];
#pragma GCC unroll 16
  for (int c = 0; c < kLanes; ++c) square[c] = c < channels ? Load(pixel + c * stride) : Vec{};
  TransposeSquare(square);
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes; ++lane) samples[lane] = square[lane];
}

template <int kTile>
[[gnu::flatten]] void WinogradRows(const WinogradArgs& settings, const float* image,
                                   int64_t row_stride) {
  constexpr int kSide = kTile + 2;
  const WinogradArgs args = settings;
  const int64_t plane = PlaneFloats(args);
  for (int64_t c = 0; c < args.channels; c += kLanes, image += kLanes * plane) {
    float* term = args.terms + c;
    for (const Corner* corner = args.tiles; corner != args.tiles + args.num_tiles; ++corner) {
      const Square<kTile> tile(args, *corner, 0);
      Vec pixels[kTile * kTile][kLanes];
      for (int i = 0; i < kTile * kTile; ++i) {
        const int64_t offset = tile.Offset(i / kTile, i % kTile);
        const bool inside = offset >= 0;
        PixelBySample(inside ? image + offset : image, inside ? args.channels - c : 0, plane,
                      pixels[i]);
      }
#pragma GCC unroll 1
      for (int lane = 0; lane < kLanes; ++lane, term += row_stride) {
        TransformSquare<kTile, kSide, Axis<kTile>::ResultsAdjoint>(
            [&](int y, int x) { return pixels[kTile * y + x][lane]; },
            [&](int y, int x, Vec v) { Store(term + (kSide * y + x) * args.term_stride, v); });
      }
    }
  }
}

template <int kTile>
[[gnu::flatten]] void WinogradGradient(const float* terms, int64_t term_stride, int64_t filters,
                                       float* gradient) {
  constexpr int kSide = kTile + 2;
  float taps[9][kFilterBatch];
  for (int64_t first = 0; first < filters; first += kFilterBatch, terms += kFilterBatch) {
    const int64_t count = Min(kFilterBatch, filters - first);
    for (int64_t i = 0; i < count; i += kLanes) {
      TransformSquare<kSide, 3, Axis<kTile>::WeightTermsAdjoint>(
          [&](int y, int x) { return Load(terms + (kSide * y + x) * term_stride + i); },
          [&](int y, int x, Vec v) { Store(taps[3 * y + x] + i, v); });
    }
    Transpose(taps[0], kFilterBatch, 9, count, {.data = gradient + 9 * first}, 9);
  }
}

template <int kTile>
inline constexpr WinogradKernels kWinograd = {.weights = WinogradWeights<kTile>,
                                              .input = WinogradInput<kTile>,
                                              .output = WinogradOutput<kTile>,
                                              .rows = WinogradRows<kTile>,
                                              .gradient = WinogradGradient<kTile>};

}  // namespace podring::kernels::PODRING_ISA

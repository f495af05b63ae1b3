// The transforms of Winograd's F(4x4, 3x3) and their adjoints, on vectors of channels.
#pragma once

#include "executor/engine/kernels/layout.h"
#include "executor/engine/kernels/strided/matrix.h"
#include "executor/engine/kernels/winograd_axis.h"

namespace podring::kernels::PODRING_ISA {

// A tile's rows are too many streams for the hardware's prefetcher.
inline constexpr int kPixelsAhead = 3 * kWinogradTile;

// Calls visit(offset of the tile's corner, exists, its terms, stretch of channels). exists(y, x)
// tells whether a pixel of the tile is within the image, which costs nothing away from the edges.
template <int kSide, typename F>
[[gnu::always_inline]] inline void ForEachTile(const TileArgs& args, const F& visit) {
  const Image image = args.image;
  int64_t row = args.first / args.across;
  int64_t column = args.first % args.across;
  for (int64_t tile = 0; tile < args.count; ++tile) {
    const int64_t top = row * kWinogradTile - args.padding.row;
    const int64_t left = column * kWinogradTile - args.padding.column;
    const auto visit_channels = [&](const auto& exists) {
      ForEachStretch(args.channels, [&](Stretch s) {
        visit(top * image.row + left * image.pixel, exists, RowOf(args.terms, tile), s);
      });
    };
    if (top >= 0 && left >= 0 && top + kSide <= image.height && left + kSide <= image.width) {
      visit_channels([](int /*y*/, int /*x*/) { return true; });
    } else {
      visit_channels([&](int y, int x) {
        return static_cast<uint64_t>(top + y) < static_cast<uint64_t>(image.height) &&
               static_cast<uint64_t>(left + x) < static_cast<uint64_t>(image.width);
      });
    }
    if (++column == args.across) column = 0, ++row;
  }
}

template <int kSide, Line<6> (*kTransform)(Line<kSide>)>
[[gnu::flatten]] void TermsOfTiles(const TileArgs& given) {
  const TileArgs args = given;  // A copy, which no store can change.
  const Image image = args.image;
  ForEachTile<kSide>(args, [&](int64_t corner, const auto& exists, float* terms, Stretch s) {
    TransformSquare<kSide, 6, kTransform>(
        [&](int y, int x) {
          const float* pixel = image.data + corner + y * image.row + x * image.pixel;
          if (x < kWinogradTile) __builtin_prefetch(pixel + s.first + kPixelsAhead * image.pixel);
          return exists(y, x) ? s.Read(pixel) : Vec{};
        },
        [&](int y, int x, Vec v) { Store(terms + (y * 6 + x) * args.term_stride + s.first, v); });
  });
}

template <int kSide, Line<kSide> (*kTransform)(Line<6>), bool kAdds>
[[gnu::flatten]] void TilesOfTerms(const TileArgs& given) {
  const TileArgs args = given;
  const Image image = args.image;
  ForEachTile<kSide>(args, [&](int64_t corner, const auto& exists, const float* terms, Stretch s) {
    const Vec bias = ReadOr(args.bias, s, 0);
    TransformSquare<6, kSide, kTransform>(
        [&](int y, int x) { return s.Read(terms + (y * 6 + x) * args.term_stride); },
        [&](int y, int x, Vec v) {
          const int64_t at = corner + y * image.row + x * image.pixel + s.first;
          if (x < kWinogradTile) __builtin_prefetch(image.data + at + kPixelsAhead * image.pixel);
          if (exists(y, x)) EmitFirst({image.data, kAdds}, at, kAdds ? v : v + bias, s.count);
        });
  });
}

// The taps of some rows of a block of filters, with a vector of its columns in the lanes.
class FilterTaps {
 public:
  static constexpr int kRows = 16;

  FilterTaps(const FilterArgs& args, int64_t row, int64_t column)
      : filters_(Shifted(args.filters, row, column)),
        rows_(Min(kRows, args.k - row)),
        lanes_(Min(kLanes, args.n - column)) {}

  int64_t rows() const { return rows_; }
  Vec& at(int64_t row, int y, int x) { return taps_[row * kTaps + y * 3 + x]; }

  void Read() {
    for (int64_t i = 0; lanes_ < kLanes && i < rows_ * kTaps; ++i) taps_[i] = Vec{};
    ForEachRun([&](const float* filters, float* taps, int64_t count) {
      Transpose(filters, filters_.column, lanes_, count, {.data = taps}, kLanes);
    });
  }
  void AddToFilters() {
    ForEachRun([&](float* filters, const float* taps, int64_t count) {
      Transpose(taps, kLanes, count, lanes_, {.data = filters, .accumulate = true},
                filters_.column);
    });
  }

 private:
  static constexpr int kTaps = 9;

  // Of taps that follow each other in each column.
  template <typename F>
  void ForEachRun(const F& visit) {
    const int64_t rows = filters_.row == kTaps ? rows_ : 1;
    for (int64_t row = 0; row < rows_; row += rows) {
      visit(RowOf(filters_, row), reinterpret_cast<float*>(taps_ + row * kTaps), rows * kTaps);
    }
  }

  Matrix filters_;
  int64_t rows_;
  int64_t lanes_;
  Vec taps_[kRows * kTaps];
};

template <bool kAdjoint>
[[gnu::flatten]] void TransformFilters(const FilterArgs& given) {
  const FilterArgs args = given;
  for (int64_t first = 0; first < args.k; first += FilterTaps::kRows) {
    for (int64_t column = 0; column < args.n; column += kLanes) {
      FilterTaps taps(args, first, column);
      if (!kAdjoint) taps.Read();
      for (int64_t row = 0; row < taps.rows(); ++row) {
        float* terms = RowOf(args.terms, first + row) + column;
        if constexpr (kAdjoint) {
          TransformSquare<6, 3, Axis<4>::WeightTermsAdjoint>(
              [&](int y, int x) { return Load(terms + (y * 6 + x) * args.term_stride); },
              [&](int y, int x, Vec v) { taps.at(row, y, x) = v; });
        } else {
          TransformSquare<3, 6, Axis<4>::WeightTerms>(
              [&](int y, int x) { return taps.at(row, y, x); },
              [&](int y, int x, Vec v) { Store(terms + (y * 6 + x) * args.term_stride, v); });
        }
      }
      if (kAdjoint) taps.AddToFilters();
    }
  }
}

inline constexpr TileKernels kTileKernels = {
    .filters = TransformFilters</*kAdjoint=*/false>,
    .filters_adjoint = TransformFilters</*kAdjoint=*/true>,
    .input = TermsOfTiles<6, Axis<4>::InputTerms>,
    .input_adjoint = TilesOfTerms<6, Axis<4>::InputTermsAdjoint, /*kAdds=*/true>,
    .output = TilesOfTerms<4, Axis<4>::Results, /*kAdds=*/false>,
    .output_adjoint = TermsOfTiles<4, Axis<4>::ResultsAdjoint>};

}  // namespace podring::kernels::PODRING_ISA

// The transforms of Winograd's F(4x4, 3x3) and their adjoints, on vectors of channels.
#pragma once

#include "executor/engine/kernels/strided/matrix.h"
#include "executor/engine/kernels/winograd_axis.h"

namespace podring::kernels::PODRING_ISA {

// Calls visit(offsets of the tile's pixels, its terms, stretch of channels). The offset of a pixel
// outside the image is negative.
template <int kSide, typename F>
[[gnu::always_inline]] inline void ForEachTile(const TileArgs& args, const F& visit) {
  const Image image = args.image;
  for (int64_t tile = 0; tile < args.count; ++tile) {
    const int64_t top = (args.first + tile) / args.across * kWinogradTile - args.padding.row;
    const int64_t left = (args.first + tile) % args.across * kWinogradTile - args.padding.column;
    int64_t pixels[kSide][kSide];
    for (int64_t y = top; y < top + kSide; ++y) {
      for (int64_t x = left; x < left + kSide; ++x) {
        const bool inside = y >= 0 && y < image.height && x >= 0 && x < image.width;
        pixels[y - top][x - left] = inside ? y * image.row + x * image.pixel : -1;
      }
    }
    float* terms = args.terms + tile * args.channels;
    ForEachStretch(args.channels, [&](Stretch s) { visit(pixels, terms, s); });
  }
}

template <int kSide, Line<6> (*kTransform)(Line<kSide>)>
[[gnu::flatten]] void TermsOfTiles(const TileArgs& args) {
  const float* image = args.image.data;
  const int64_t stride = args.term_stride;
  ForEachTile<kSide>(args, [&](const auto& pixels, float* terms, Stretch s) {
    TransformSquare<kSide, 6, kTransform>(
        [&](int y, int x) { return pixels[y][x] >= 0 ? s.Read(image + pixels[y][x]) : Vec{}; },
        [&](int y, int x, Vec v) { s.Write(terms + (y * 6 + x) * stride, v); });
  });
}

template <int kSide, Line<kSide> (*kTransform)(Line<6>), bool kAdds>
[[gnu::flatten]] void TilesOfTerms(const TileArgs& args) {
  const Sink image = {.data = args.image.data, .accumulate = kAdds};
  const int64_t stride = args.term_stride;
  ForEachTile<kSide>(args, [&](const auto& pixels, const float* terms, Stretch s) {
    const Vec bias = args.bias != nullptr ? s.Read(args.bias) : Vec{};
    TransformSquare<6, kSide, kTransform>(
        [&](int y, int x) { return s.Read(terms + (y * 6 + x) * stride); },
        [&](int y, int x, Vec v) {
          if (pixels[y][x] >= 0)
            EmitFirst(image, pixels[y][x] + s.first, kAdds ? v : v + bias, s.count);
        });
  });
}

// Between planes of `count` floats, which follow each other.
template <int kFrom, int kTo, Line<kTo> (*kTransform)(Line<kFrom>)>
[[gnu::flatten]] void TransformFilters(const float* from, int64_t count, Sink to) {
  ForEachStretch(count, [&](Stretch s) {
    TransformSquare<kFrom, kTo, kTransform>(
        [&](int y, int x) { return s.Read(from + (y * kFrom + x) * count); },
        [&](int y, int x, Vec v) { EmitFirst(to, (y * kTo + x) * count + s.first, v, s.count); });
  });
}

inline constexpr TileKernels kTileKernels = {
    .filters = TransformFilters<3, 6, Axis<4>::WeightTerms>,
    .filters_adjoint = TransformFilters<6, 3, Axis<4>::WeightTermsAdjoint>,
    .input = TermsOfTiles<6, Axis<4>::InputTerms>,
    .input_adjoint = TilesOfTerms<6, Axis<4>::InputTermsAdjoint, /*kAdds=*/true>,
    .output = TilesOfTerms<4, Axis<4>::Results, /*kAdds=*/false>,
    .output_adjoint = TermsOfTiles<4, Axis<4>::ResultsAdjoint>};

}  // namespace podring::kernels::PODRING_ISA

// Turns a convolution's shape into the offset tables that its kernels walk.
#pragma once

#include <cstdint>
#include <vector>

#include "common/shape.h"
#include "executor/engine/kernels/kernels.h"
#include "executor/engine/ops/op.h"

namespace podring::tuned {

inline constexpr int kMaxDepthwiseWindow = 9;

struct ConvShape {
  Shape input;  // Of one group, like `output`.
  Shape output;
  int groups = 1;  // Also for a depthwise convolution, which its kernels take as one.
  int size = 1;
  int stride = 1;
  int padding = 0;
  bool depthwise = false;
  // The places of the window, row by row, for which a filter stores a weight: its taps.
  std::vector<int> places;

  bool transposed =
      false;  // If so, the rest is of the convolution that the call is the adjoint of.

  // With a tap for every place. None unless the call is a convolution that the kernels take.
  static std::optional<ConvShape> Of(const CallView& call);

  int64_t window() const { return int64_t{size} * size; }
  int64_t taps() const { return std::ssize(places); }
  int64_t filters() const { return int64_t{depthwise ? 1 : input.channels} * output.channels; }

  // The pixel under a place of the window at an output pixel, or -1 for padding. All are counted
  // row by row.
  int64_t PixelUnder(int64_t output_pixel, int place) const;
  // How many output pixels have a pixel under `place`.
  int64_t Uses(int place) const;
};

// Forward, and backward to the input, are both a correlation: each result is a sum of weights
// times values at fixed offsets, its taps. Positions are grouped by which taps fall inside the
// image, so padding is neither stored nor multiplied, strides skip no work in vain, and weights
// are read where PyTorch's layout has them.
struct Correlation {
  struct Side {
    int64_t channels = 0;
    int64_t stride = 0;         // Between its planes.
    int64_t weight_stride = 0;  // Between the weights of its channels.
    // Channels are taken in runs of this many, so that their weights stay in the cache.
    int64_t run = 0;
  };

  kernels::Tiling Tiling(Range some_tiles) const;
  kernels::Tiling Tiling() const { return Tiling({.end = std::ssize(tiles)}); }

  int groups = 1;  // The rest is about the first.
  int64_t group_weights = 0;
  Side read;
  Side written;
  std::vector<kernels::Tap> taps;  // Of one run of the channels that are read.
  std::vector<kernels::Position> positions;
  std::vector<kernels::Tile> tiles;  // Roughly in memory order.
};

Correlation ForwardCorrelation(const ConvShape& conv, Layout layout, const kernels::Table& kernels);
Correlation BackwardCorrelation(const ConvShape& conv, Layout layout,
                                const kernels::Table& kernels);

}  // namespace podring::tuned

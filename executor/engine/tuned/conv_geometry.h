// Turns a convolution's shape into the offset tables that its kernels walk.
#pragma once

#include <cstdint>
#include <vector>

#include "common/shape.h"
#include "executor/engine/kernels/kernels.h"
#include "models/model.h"

namespace podring::tuned {

struct ConvShape {
  Shape input;
  Shape output;
  int size = 1;
  int stride = 1;
  int padding = 0;

  static ConvShape Of(const Model& model, int node);
  int64_t window() const { return int64_t{size} * size; }
};

// Forward, and backward to the input, are both a correlation: each result is a sum of weights
// times values at fixed offsets, its taps. Positions are grouped by which taps fall inside the
// image, so padding is neither stored nor multiplied, strides skip no work in vain, and weights
// are read where PyTorch's layout has them.
struct Correlation {
  std::vector<kernels::Tap> taps;
  std::vector<kernels::Position> positions;
  std::vector<kernels::Tile> tiles;  // Roughly in memory order.
  int64_t weight_stride = 0;
};

Correlation ForwardCorrelation(const ConvShape& conv, const kernels::Table& kernels);
Correlation BackwardCorrelation(const ConvShape& conv, const kernels::Table& kernels);

// The weight gradient takes a band of output rows at a time, small enough to stay in the cache,
// and reads the input from a zero-padded copy of the rows under that band.
struct Bands {
  int rows = 0;  // Of the output; the last band may have fewer.
  int64_t channel_stride = 0;
  std::vector<int32_t> taps;       // In the order of one output channel's weights.
  std::vector<int32_t> positions;  // Of a whole band, row by row.
};

Bands WeightGradientBands(const ConvShape& conv, const kernels::Table& kernels);

}  // namespace podring::tuned

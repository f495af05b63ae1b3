// Depthwise convolution. No pixel is shared between channels, so each multiplication has a load.
#pragma once

#include "executor/engine/kernels/blocking.h"
#include "executor/engine/kernels/convolution.h"
#include "executor/engine/kernels/layout.h"

namespace podring::kernels::PODRING_ISA {

inline constexpr int kDepthwiseChannels = 4;

template <int kChannels, int kPositions>
void DepthwiseTile(const CorrelateArgs& args, const Tile& tile, int64_t channel) {
  const Position* positions = args.tiling.positions + tile.first_position;
  const float* weights = args.weights + channel * args.weight_stride;
  Vec sum[kChannels][kPositions];
  StartSums(args, channel, sum);
  const Tap* const end = args.tiling.taps + tile.first_tap + tile.taps_per_channel;
  for (const Tap* tap = args.tiling.taps + tile.first_tap; tap != end; ++tap) {
    for (int c = 0; c < kChannels; ++c) {
      const Vec weight = Splat(weights[c * args.weight_stride + tap->weight]);
      const float* input = args.input + (channel + c) * args.tiling.input_stride + tap->input;
      for (int p = 0; p < kPositions; ++p) {
        sum[c][p] = MulAdd(weight, Load(input + positions[p].input), sum[c][p]);
      }
    }
  }
  EmitSums(args, positions, channel, sum);
}

inline void Depthwise(const CorrelateArgs& args) {
  ForEachGroup<kDepthwiseChannels>(args.channels, [&]<int kChannels>(int64_t channel) {
    ForEachTile(args.tiling, [&]<int kPositions>(const Tile& tile) {
      DepthwiseTile<kChannels, kPositions>(args, tile, channel);
    });
  });
}

// Adds to sums[channel][weight], for `channels` from `first` on.
template <int kPositions>
void DepthwiseGradientTile(const DepthwiseGradientArgs& args, const Tile& tile, int64_t first,
                           int64_t channels, Vec* sums) {
  const Tiling tiling = args.tiling;  // A copy cannot alias the stores below.
  const Position* positions = tiling.positions + tile.first_position;
  const Tap* const end = tiling.taps + tile.first_tap + tile.taps_per_channel;
  for (int64_t c = first; c < first + channels; ++c, sums += args.window) {
    const float* input[kPositions];
    Vec g[kPositions];
    for (int p = 0; p < kPositions; ++p) {
      input[p] = args.input + c * tiling.input_stride + positions[p].input;
      g[p] = Load(args.output_gradient + c * tiling.output_stride + positions[p].output);
    }
    for (const Tap* tap = tiling.taps + tile.first_tap; tap != end; ++tap) {
      Vec sum = g[0] * Load(input[0] + tap->input);
      for (int p = 1; p < kPositions; ++p) sum = MulAdd(g[p], Load(input[p] + tap->input), sum);
      sums[tap->weight] += sum;
    }
  }
}

inline void DepthwiseGradient(const DepthwiseGradientArgs& args) {
  assert(args.window <= kMaxDepthwiseTaps);
  Vec sums[kDepthwiseChannels * kMaxDepthwiseTaps];
  for (int64_t first = 0; first < args.channels; first += kDepthwiseChannels) {
    const int64_t channels = Min(kDepthwiseChannels, args.channels - first);
    const int64_t weights = channels * args.window;
    __builtin_memset(sums, 0, weights * sizeof(Vec));
    ForEachTile(args.tiling, [&]<int kPositions>(const Tile& tile) {
      DepthwiseGradientTile<kPositions>(args, tile, first, channels, sums);
    });
    SumLanes(reinterpret_cast<const float*>(sums), weights,
             {.data = args.gradient + first * args.window});
  }
}

}  // namespace podring::kernels::PODRING_ISA

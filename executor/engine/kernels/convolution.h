// Convolution kernels. Each keeps a block of accumulators in registers for a whole reduction.
#pragma once

#include "executor/engine/kernels/blocking.h"

namespace podring::kernels::PODRING_ISA {

inline constexpr int kTilePositions = kRegisters == 32 ? 4 : 2;
// The accumulators, one operand for each channel and one more must fit in the registers.
inline constexpr int kGradientChannels = 3;
inline constexpr int kGradientTaps = kRegisters == 32 ? 8 : 4;

template <int kChannels, int kPositions>
[[gnu::always_inline]] inline void StartSums(const CorrelateArgs& args, int64_t channel,
                                             Vec (&sum)[kChannels][kPositions]) {
#pragma GCC unroll 8
  for (int c = 0; c < kChannels; ++c) {
    const Vec bias = args.bias != nullptr ? Splat(args.bias[channel + c]) : Vec{};
#pragma GCC unroll 4
    for (int p = 0; p < kPositions; ++p) sum[c][p] = bias;
  }
}

template <int kChannels, int kPositions>
[[gnu::always_inline]] inline void EmitSums(const CorrelateArgs& args, const Position* positions,
                                            int64_t channel,
                                            const Vec (&sum)[kChannels][kPositions]) {
  const Sink output = args.output;
  const int64_t stride = args.tiling.output_stride;
#pragma GCC unroll 8
  for (int p = 0; p < kPositions; ++p) {
    const int64_t offset = channel * stride + positions[p].output;
#pragma GCC unroll 8
    for (int c = 0; c < kChannels; ++c) Emit(output, offset + c * stride, sum[c][p]);
  }
}

template <int kChannels, int kPositions>
[[gnu::noinline]] void CorrelateTile(const CorrelateArgs& args, const Tile& tile, int64_t channel) {
  const Position* positions = args.tiling.positions + tile.first_position;
  const float* input[kPositions];
  const float* weights[kChannels];
  for (int p = 0; p < kPositions; ++p) input[p] = args.input + positions[p].input;
  for (int c = 0; c < kChannels; ++c) {
    weights[c] = args.weights + (channel + c) * args.weight_stride;
  }
  Vec sum[kChannels][kPositions];
  StartSums(args, channel, sum);

  const Tap* tap = args.tiling.taps + tile.first_tap;
  for (const Tap* end = tap + tile.taps_per_channel * args.input_channels; tap != end; ++tap) {
    Vec x[kPositions];
    for (int p = 0; p < kPositions; ++p) x[p] = Load(input[p] + tap->input);
    for (int c = 0; c < kChannels; ++c) {
      const Vec weight = Splat(weights[c][tap->weight]);
      for (int p = 0; p < kPositions; ++p) sum[c][p] = MulAdd(weight, x[p], sum[c][p]);
    }
  }
  EmitSums(args, positions, channel, sum);
}

// Calls visit.template operator()<positions>(tile) for each tile.
template <typename F>
[[gnu::always_inline]] inline void ForEachTile(const Tiling& tiling, const F& visit) {
  for (const Tile* tile = tiling.tiles; tile != tiling.tiles + tiling.num_tiles; ++tile) {
    WithConstant<kTilePositions>(
        tile->num_positions, [&]<int kPositions> { visit.template operator()<kPositions>(*tile); });
  }
}

// Fetches what a later tile will touch in the planes from `first` to `end`.
template <int kPositions>
[[gnu::always_inline]] inline void FetchAhead(const float* pixel, int64_t stride, int64_t first,
                                              int64_t end) {
  constexpr int kAhead = 2 * kTilePositions * kLanes;
  for (int64_t plane = first; plane < end; ++plane) {
    for (int i = 0; i < kPositions * kLanes; i += kLineFloats) {
      __builtin_prefetch(pixel + plane * stride + kAhead + i);
    }
  }
}

inline void Correlate(const CorrelateArgs& args) {
  constexpr int kMostHardwareStreams = 24;
  const Tiling& tiling = args.tiling;
  const bool fetches = args.channels + args.input_channels > kMostHardwareStreams;
  // Each group of channels fetches its share of the input, as a burst would stall the loads.
  const float inputs_per_channel = static_cast<float>(args.input_channels) / args.channels;
  ForEachTile(tiling, [&]<int kPositions>(const Tile& tile) {
    ForEachGroup<RowsFor(kPositions)>(args.channels, [&]<int kChannels>(int64_t channel) {
      if (fetches && tile.taps_per_channel > 0) {
        const Position first = tiling.positions[tile.first_position];
        const Tap last = tiling.taps[tile.first_tap + tile.taps_per_channel - 1];
        const int64_t end = channel + kChannels;
        FetchAhead<kPositions>(args.output.data + first.output, tiling.output_stride, channel, end);
        FetchAhead<kPositions>(args.input + first.input + last.input, tiling.input_stride,
                               static_cast<int64_t>(channel * inputs_per_channel),
                               static_cast<int64_t>(end * inputs_per_channel));
      }
      CorrelateTile<kChannels, kPositions>(args, tile, channel);
    });
  });
}

template <int kChannels, int kTaps>
[[gnu::noinline]] void WeightGradientBlock(const WeightGradientArgs& args, int64_t channel,
                                           int64_t tap) {
  const float* input[kTaps];
  for (int t = 0; t < kTaps; ++t) input[t] = args.input + args.taps[tap + t];
  const int64_t stride = args.output_stride;
  const float* output_gradient = args.output_gradient + channel * stride;

  Vec sum[kChannels][kTaps];
  for (int c = 0; c < kChannels; ++c) {
    for (int t = 0; t < kTaps; ++t) sum[c][t] = Vec{};
  }
  const int32_t* const end = args.positions + args.num_positions;
  for (const int32_t* position = args.positions; position != end; ++position) {
    Vec g[kChannels];
    for (int c = 0; c < kChannels; ++c) g[c] = Load(output_gradient + c * stride);
    output_gradient += kLanes;
    for (int t = 0; t < kTaps; ++t) {
      const Vec x = InRegister(Load(input[t] + *position));
      for (int c = 0; c < kChannels; ++c) sum[c][t] = MulAdd(g[c], x, sum[c][t]);
    }
  }

#pragma GCC unroll 4
  for (int c = 0; c < kChannels; ++c) {
    const Vec totals = LaneSums<kTaps>(sum[c]);
    float* gradient = args.gradient + (channel + c) * args.num_taps + tap;
    for (int t = 0; t < kTaps; ++t) gradient[t] += totals[t];
  }
}

inline void WeightGradient(const WeightGradientArgs& args) {
  ForEachGroup<kGradientChannels>(args.channels, [&]<int kChannels>(int64_t channel) {
    ForEachGroup<kGradientTaps>(args.num_taps, [&]<int kTaps>(int64_t tap) {
      WeightGradientBlock<kChannels, kTaps>(args, channel, tap);
    });
  });
}

inline void Pad(const PadArgs& args) {
  const int64_t margin = args.padding * kLanes;
  const int64_t row = args.width * kLanes;
  for (int64_t c = 0; c < args.channels; ++c) {
    float* to = args.output + c * args.output_stride;
    for (int64_t y = args.first_row; y < args.first_row + args.rows; ++y) {
      const bool inside = y >= 0 && y < args.height;
      const int64_t from = (c * args.height + y) * row;
      for (int64_t x = -margin; x < row + margin; x += kLanes, to += kLanes) {
        Store(to, inside && x >= 0 && x < row ? Load(args.input + from + x) : Vec{});
      }
    }
  }
}

}  // namespace podring::kernels::PODRING_ISA

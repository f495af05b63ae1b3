// Depthwise convolution, on a strip of neighbouring outputs and one vector of channels at a time.
#pragma once

#include "executor/engine/kernels/strided/windows.h"

namespace podring::kernels::PODRING_ISA {

// As many as leave room for a row of seven taps in sixteen registers.
inline constexpr int kStripOutputs = 7;

// Where a strip meets one row of the image, and kTaps neighbouring taps. Each pixel is read once
// for all the outputs that see it.
template <int kTaps, int kStride>
struct Strip {
  int64_t row;      // The offset of the row's first pixel, at the strip's channels.
  int64_t column;   // Of the strip's first input, which may lie outside the image.
  int64_t spacing;  // The columns from one input to the next.
  int64_t tap;      // The offset of the first tap's weights, at the strip's channels.

  // Calls visit(offset, for_each_use) for each input. for_each_use(use) calls use(output, tap).
  template <typename F>
  [[gnu::always_inline]] void ForEachInput(const Image& x, const F& visit) const {
    int64_t at = row + column * x.pixel;
#pragma GCC unroll 32
    for (int input = 0; input < (kStripOutputs - 1) * kStride + kTaps; ++input) {
      const auto for_each_use = [input](const auto& use) __attribute__((always_inline)) {
#pragma GCC unroll 8
        for (int t = 0; t < kTaps; ++t) {
          const int start = input - t;
          if (start >= 0 && start % kStride == 0 && start / kStride < kStripOutputs) {
            use(start / kStride, t);
          }
        }
      };
      if (static_cast<uint64_t>(column + input * spacing) < static_cast<uint64_t>(x.width)) {
        visit(at, for_each_use);
      }
      at += spacing * x.pixel;
    }
  }
};

template <int kTaps>
[[gnu::always_inline]] inline void ReadTaps(const float* first, int64_t channels, int64_t lanes,
                                            Vec (&taps)[kTaps]) {
  for (int t = 0; t < kTaps; ++t) taps[t] = LoadFirst(first + t * channels, lanes);
}

template <int kTaps, int kStride>
[[gnu::always_inline]] inline void ConvolveStrip(const WindowArgs& args,
                                                 Strip<kTaps, kStride> strip, int64_t lanes,
                                                 Vec (&y)[kStripOutputs]) {
  Vec weights[kTaps];
  ReadTaps(args.weights + strip.tap, args.channels, lanes, weights);
  strip.ForEachInput(args.x, [&](int64_t at, const auto& for_each_use) {
    const Vec x = InRegister(LoadFirst(args.x.data + at, lanes));
    for_each_use([&](int output, int t) { y[output] = MulAdd(x, weights[t], y[output]); });
  });
}

template <int kTaps, int kStride>
[[gnu::always_inline]] inline void DifferentiateStrip(const WindowArgs& args,
                                                      Strip<kTaps, kStride> strip, int64_t lanes,
                                                      const Vec (&dy)[kStripOutputs]) {
  if (args.x_gradient != nullptr) {
    Vec weights[kTaps];
    ReadTaps(args.weights + strip.tap, args.channels, lanes, weights);
    strip.ForEachInput(args.x, [&](int64_t at, const auto& for_each_use) {
      Vec dx = LoadFirst(args.x_gradient + at, lanes);
      for_each_use([&](int output, int t) { dx = MulAdd(dy[output], weights[t], dx); });
      EmitFirst({.data = args.x_gradient}, at, dx, lanes);
    });
  }
  if (args.weight_gradient == nullptr) return;
  Vec sums[kTaps] = {};
  strip.ForEachInput(args.x, [&](int64_t at, const auto& for_each_use) {
    const Vec x = InRegister(LoadFirst(args.x.data + at, lanes));
    for_each_use([&](int output, int t) { sums[t] = MulAdd(x, dy[output], sums[t]); });
  });
  const Sink gradient = {.data = args.weight_gradient, .accumulate = true};
  for (int t = 0; t < kTaps; ++t)
    EmitFirst(gradient, strip.tap + t * args.channels, sums[t], lanes);
}

// With one tap, it takes any window a tap at a time. Otherwise the window has kTaps in a row.
template <int kTaps, int kStride, bool kBackward>
[[gnu::flatten, gnu::noinline]] void DepthwiseStrips(const WindowArgs& given) {
  const WindowArgs args = given;  // A copy, which no store can change.
  const int64_t taps = kTaps == 1 ? args.across.size : kTaps;
  for (int64_t i = 0; i < args.y.height; ++i) {
    const TapRange rows(args.down, i, args.x.height);
    for (int64_t j = 0; j < args.y.width; j += kStripOutputs) {
      const int64_t outputs = args.y.width - j;
      ForEachStretch(args.channels, [&](Stretch s) {
        const int64_t first = i * args.y.row + j * args.y.pixel;
        Vec y[kStripOutputs] = {};  // Or its gradient.
#pragma GCC unroll 8
        for (int output = 0; output < kStripOutputs; ++output) {
          if (kBackward && output < outputs) {
            y[output] = s.Read(args.y_gradient + first + output * args.y.pixel);
          }
        }
        for (int64_t r = rows.first; r < rows.end; ++r) {
          for (int64_t c = 0; c < taps; c += kTaps) {
            const Strip<kTaps, kStride> strip = {
                .row = (rows.origin + r * args.down.dilation) * args.x.row + s.first,
                .column = j * args.across.stride - args.across.padding + c * args.across.dilation,
                .spacing = kTaps == 1 ? args.across.stride : 1,
                .tap = (r * taps + c) * args.channels + s.first};
            kBackward ? DifferentiateStrip(args, strip, s.count, y)
                      : ConvolveStrip(args, strip, s.count, y);
          }
        }
#pragma GCC unroll 8
        for (int output = 0; output < kStripOutputs; ++output) {
          if (!kBackward && output < outputs) {
            s.Write(args.y.data + first + output * args.y.pixel, y[output]);
          }
        }
      });
    }
  }
}

template <bool kBackward>
void DepthwiseWindows(const WindowArgs& args) {
  const auto is = [across = args.across](int taps, int stride) {
    return across.size == taps && across.stride == stride && across.dilation == 1;
  };
  if (is(3, 1)) return DepthwiseStrips<3, 1, kBackward>(args);
  if (is(3, 2)) return DepthwiseStrips<3, 2, kBackward>(args);
  if (is(5, 1)) return DepthwiseStrips<5, 1, kBackward>(args);
  if (is(5, 2)) return DepthwiseStrips<5, 2, kBackward>(args);
  if (is(7, 1)) return DepthwiseStrips<7, 1, kBackward>(args);
  DepthwiseStrips<1, 1, kBackward>(args);
}

}  // namespace podring::kernels::PODRING_ISA

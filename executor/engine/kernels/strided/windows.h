// Depthwise convolution and max pooling, a few vectors of channels at a time.
#pragma once

#include "executor/engine/kernels/strided/matrix.h"

namespace podring::kernels::PODRING_ISA {

// The taps of a window along one axis that fall within the image.
struct TapRange {
  TapRange(Slide slide, int64_t output, int64_t length)
      : origin(output * slide.stride - slide.padding), end(slide.size) {
    while (first < end && origin + first * slide.dilation < 0) ++first;
    while (first < end && origin + (end - 1) * slide.dilation >= length) --end;
  }

  int64_t origin;
  int64_t first = 0;
  int64_t end;
};

// Calls visit.template operator()<kVectors>(pixel of y, stretch, for_each_tap) for every pixel and
// run of channels. Only the last vector may be short. for_each_tap(use) calls use(pixel of x, tap).
template <int kMostVectors, typename F>
[[gnu::always_inline]] inline void ForEachWindow(const WindowArgs& given, const F& visit) {
  const WindowArgs args = given;  // A copy, which no store can change.
  for (int64_t i = 0; i < args.y.height; ++i) {
    const TapRange rows(args.down, i, args.x.height);
    for (int64_t j = 0; j < args.y.width; ++j) {
      const TapRange columns(args.across, j, args.x.width);
      const auto for_each_tap = [&](const auto& use) {
        for (int64_t r = rows.first; r < rows.end; ++r) {
          const int64_t row = (rows.origin + r * args.down.dilation) * args.x.row;
          for (int64_t c = columns.first; c < columns.end; ++c) {
            use(row + (columns.origin + c * args.across.dilation) * args.x.pixel,
                r * args.across.size + c);
          }
        }
      };
      const int64_t pixel = i * args.y.row + j * args.y.pixel;
      int64_t first = 0;
      for (; first + kMostVectors * kLanes <= args.channels; first += kMostVectors * kLanes) {
        visit.template operator()<kMostVectors>(pixel, Stretch{first, kLanes}, for_each_tap);
      }
      for (; first + kLanes <= args.channels; first += kLanes) {
        visit.template operator()<1>(pixel, Stretch{first, kLanes}, for_each_tap);
      }
      if (first == args.channels) continue;
      visit.template operator()<1>(pixel, Stretch{first, args.channels - first}, for_each_tap);
    }
  }
}

[[gnu::flatten]] inline void DepthwiseWindows(const WindowArgs& args) {
  const float* x = args.x.data;
  const float* weights = args.weights;
  const int64_t channels = args.channels;
  ForEachWindow<4>(args, [&]<int kVectors>(int64_t pixel, Stretch s, const auto& for_each_tap) {
    Vec sums[kVectors] = {};
    for_each_tap([&](int64_t at, int64_t tap) {
      for (int v = 0; v < kVectors; ++v) {
        sums[v] = MulAdd(s.Read(x + at + v * kLanes), s.Read(weights + tap * channels + v * kLanes),
                         sums[v]);
      }
    });
    for (int v = 0; v < kVectors; ++v) s.Write(args.y.data + pixel + v * kLanes, sums[v]);
  });
}

[[gnu::flatten]] inline void DepthwiseWindowsBackward(const WindowArgs& args) {
  const float* x = args.x.data;
  const float* weights = args.weights;
  float* dx = args.x_gradient;
  float* dw = args.weight_gradient;
  const int64_t channels = args.channels;
  ForEachWindow<4>(args, [&]<int kVectors>(int64_t pixel, Stretch s, const auto& for_each_tap) {
    Vec dy[kVectors];
    for (int v = 0; v < kVectors; ++v) dy[v] = s.Read(args.y_gradient + pixel + v * kLanes);
    const auto add = [&](float* to, const float* factors) {
      for (int v = 0; v < kVectors; ++v) {
        s.Write(to + v * kLanes,
                MulAdd(dy[v], s.Read(factors + v * kLanes), s.Read(to + v * kLanes)));
      }
    };
    for_each_tap([&](int64_t at, int64_t tap) {
      if (dx != nullptr) add(dx + at, weights + tap * channels);
      if (dw != nullptr) add(dw + tap * channels, x + at);
    });
  });
}

// As in PyTorch, the first of equal values wins, and NaN wins over all.
template <bool kBackward>
[[gnu::flatten]] void MaxOfWindows(const WindowArgs& args) {
  const float* x = args.x.data;
  float* dx = args.x_gradient;
  ForEachWindow<4>(args, [&]<int kVectors>(int64_t pixel, Stretch s, const auto& for_each_tap) {
    Vec most[kVectors];
    IntVec winners[kVectors] = {};
    for (Vec& v : most) v = Splat(-kInfinity);
    for_each_tap([&](int64_t at, int64_t tap) {
      for (int v = 0; v < kVectors; ++v) {
        const Vec value = s.Read(x + at + v * kLanes);
        const IntVec wins =
            (value > most[v]) | (value != value);  // NOLINT(misc-redundant-expression)
        most[v] = wins ? value : most[v];
        winners[v] = wins ? IntVec{} + static_cast<int>(tap) : winners[v];
      }
    });
    if constexpr (!kBackward) {
      for (int v = 0; v < kVectors; ++v) s.Write(args.y.data + pixel + v * kLanes, most[v]);
      return;
    }
    for (int v = 0; v < kVectors; ++v) most[v] = s.Read(args.y_gradient + pixel + v * kLanes);
    for_each_tap([&](int64_t at, int64_t tap) {
      for (int v = 0; v < kVectors; ++v) {
        float* to = dx + at + v * kLanes;
        s.Write(to, s.Read(to) + (winners[v] == static_cast<int>(tap) ? most[v] : Vec{}));
      }
    });
  });
}

}  // namespace podring::kernels::PODRING_ISA

// Windows over an image: their maxima, and their patches as rows of a matrix.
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

// Calls visit(pixels, values of the patch, floats) for each run of the patch at (i, j), in order.
// The pixels are null for padding.
template <typename F>
[[gnu::always_inline]] inline void ForEachRunAt(const PatchArgs& args, int64_t i, int64_t j,
                                                float* patch, const F& visit) {
  const int64_t step = args.across.dilation * args.image.pixel;
  const int64_t patch_row = args.across.size * args.channels;
  const TapRange rows(args.down, i, args.image.height);
  const TapRange columns(args.across, j, args.image.width);
  const int64_t taps = step == args.channels ? columns.end - columns.first : 1;  // Of a run.
  for (int64_t r = 0; r < args.down.size; ++r, patch += patch_row) {
    if (r < rows.first || r >= rows.end) {
      visit(nullptr, patch, patch_row);
      continue;
    }
    const int64_t corner =
        (rows.origin + r * args.down.dilation) * args.image.row + columns.origin * args.image.pixel;
    visit(nullptr, patch, columns.first * args.channels);
    for (int64_t c = columns.first; c < columns.end; c += taps) {
      visit(args.image.data + corner + c * step, patch + c * args.channels, taps * args.channels);
    }
    visit(nullptr, patch + columns.end * args.channels, patch_row - columns.end * args.channels);
  }
}

// Likewise for all patches. Away from the edges each row of a patch is usually one run, and with
// few channels finding any others would cost more than the copy.
template <typename F>
[[gnu::always_inline]] inline void ForEachPatchRun(const PatchArgs& given, const F& visit) {
  const PatchArgs args = given;
  const bool whole_rows = args.across.dilation * args.image.pixel == args.channels;
  const int64_t patch_row = args.across.size * args.channels;
  const int64_t row_step = args.down.dilation * args.image.row;
  const int64_t last_top = args.image.height - 1 - (args.down.size - 1) * args.down.dilation;
  const int64_t last_left = args.image.width - 1 - (args.across.size - 1) * args.across.dilation;
  int64_t i = args.first / args.width;
  int64_t j = args.first % args.width;
  for (int64_t place = 0; place < args.count; ++place) {
    float* patch = args.patches.data + place * args.patches.row;
    const int64_t top = i * args.down.stride - args.down.padding;
    const int64_t left = j * args.across.stride - args.across.padding;
    if (whole_rows && top >= 0 && top <= last_top && left >= 0 && left <= last_left) {
      float* corner = args.image.data + top * args.image.row + left * args.image.pixel;
      for (int64_t r = 0; r < args.down.size; ++r) {
        visit(corner + r * row_step, patch + r * patch_row, patch_row);
      }
    } else {
      ForEachRunAt(args, i, j, patch, visit);
    }
    if (++j == args.width) j = 0, ++i;
  }
}

// It stores whole vectors, since the next run overwrites what is too much.
[[gnu::flatten]] inline void GatherPatches(const PatchArgs& args) {
  ForEachPatchRun(args, [](const float* pixels, float* patch, int64_t floats) {
    if (pixels == nullptr) {
      ForEachStretch(floats, [&](Stretch s) { Store(patch + s.first, Vec{}); });
    } else {
      ForEachStretch(floats, [&](Stretch s) { Store(patch + s.first, s.Read(pixels)); });
    }
  });
}

[[gnu::flatten]] inline void AddPatches(const PatchArgs& args) {
  ForEachPatchRun(args, [](float* pixels, const float* patch, int64_t floats) {
    if (pixels == nullptr) return;
    ForEachStretch(floats, [&](Stretch s) { s.Write(pixels, s.Read(pixels) + s.Read(patch)); });
  });
}

}  // namespace podring::kernels::PODRING_ISA

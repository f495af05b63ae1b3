// Builder's ops on images, which it keeps channels-last.
#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "executor/engine/strided/lowering/builder.h"

namespace podring::strided {
namespace {

constexpr std::array kChannelsLast = {0, 2, 3, 1};
constexpr std::array kChannelsFirst = {0, 3, 1, 2};

// In the time of one multiplication, for one pair of channels and all three products.
bool WinogradPays(const Conv2dSpec& spec, const View& weight, int64_t height, int64_t width,
                  int64_t samples) {
  constexpr double kFilterTime = 600;    // For its transforms.
  constexpr double kChannelTime = 1000;  // For a tile's transforms, on either side.
  constexpr double kPatchTime = 100;     // To move an input channel's part of a pixel's patch.
  const auto is_plain = [](kernels::Slide s) {
    return s.size == 3 && s.stride == 1 && s.dilation == 1;
  };
  const int64_t in = weight.size(1);
  const int64_t out = weight.size(0) / spec.groups;
  if (spec.transposed || !is_plain(spec.window.down) || !is_plain(spec.window.across) ||
      std::min(in, out) < 8) {
    return false;
  }
  const int64_t tiles =
      CeilDiv(height, kernels::kWinogradTile) * CeilDiv(width, kernels::kWinogradTile);
  const double each = 3 * kernels::kWinogradTerms + kChannelTime / out + kChannelTime / in;
  return each * tiles + kFilterTime / samples < (3 * 9 + kPatchTime / out) * height * width;
}

}  // namespace

// Of [image, channel, height, width], as [image, height, width, channel].
View Builder::AsPixels(const View& x) {
  Require(x.rank() == 4);
  return Contiguous(Plain(Plain(Permuted(x, kChannelsLast), 1), 2), 3);
}

View Builder::AllocatePixels(const View& like, int64_t height, int64_t width, int64_t channels) {
  View shape = Unordered(like);
  shape.dims = {shape.dims[0], DimOf(height, 0), DimOf(width, 0), DimOf(channels, 0)};
  return Allocate(shape);
}

// Narrow groups would leave lanes idle, so neighbours become one, with zeros off its diagonal.
View Builder::MergeGroups(const View& weight, int64_t& groups) {
  constexpr int64_t kWide = 16;
  const int64_t out = weight.size(0) / groups;
  const int64_t in = weight.size(1);
  int64_t merged = 1;
  while (2 * merged * std::max(in, out) <= kWide && groups % (2 * merged) == 0) merged *= 2;
  if (merged == 1) return weight;
  groups /= merged;
  const int64_t taps = weight.size(2) * weight.size(3);
  const View wide = AddBuffer({}, {{groups}, {merged}, {out}, {merged}, {in * taps}});
  Copy(Constant(0), wide);
  View diagonal = Selected(wide, 3, 0);
  diagonal.dims[1] = DimOf(merged, wide.stride(1) + wide.stride(3));
  Copy(Reshape(weight, diagonal.extents()), diagonal);
  return Reshape(wide, {{weight.size(0)}, {merged * in}, {weight.size(2)}, {weight.size(3)}});
}

// Reordering within each filter is cheapest. But the gradient's product then has a patch in the
// lanes, which must be whole vectors.
View Builder::AsPatchWeights(const View& weight) {
  const int64_t filters = weight.size(0);
  const int64_t patch = weight.SampleSize() / filters;
  if (patch % kStateAlignment != 0) {
    return Reshape(DenseCopy(Permuted(weight, std::array{2, 3, 1, 0})), {{patch}, {filters}});
  }
  return Transposed(Reshape(Dense(Permuted(weight, kChannelsLast)), {{filters}, {patch}}), 0, 1);
}

View Builder::Conv2d(const View& x, View weight, const View& bias, Conv2dSpec spec, int64_t height,
                     int64_t width) {
  Require(weight.rank() == 4 && !weight.HasBatch() && spec.groups >= 1 &&
          weight.size(0) % spec.groups == 0);
  // The window moves over the channels of the weight's second axis.
  const int64_t filters = weight.size(0);
  const int64_t channels = weight.size(1) * spec.groups;
  const int64_t out = spec.transposed ? channels : filters;
  Require(x.size(1) == (spec.transposed ? filters : channels));
  const View pixels = spec.transposed ? Dense(AsPixels(x)) : AsPixels(x);
  const auto is_point = [](kernels::Slide s) { return s.size * s.stride == 1 && s.padding == 0; };
  if (is_point(spec.window.down) && is_point(spec.window.across) && spec.groups == 1 &&
      !spec.transposed) {
    return Permuted(Linear(pixels, Reshape(weight, {{out}, {channels}}), bias), kChannelsFirst);
  }

  weight = MergeGroups(weight, spec.groups);
  const View y = AllocatePixels(pixels, height, width, out);
  if (WinogradPays(spec, weight, height, width, options_.capacity)) {
    Emit(MakeWinograd(spec.window, pixels, Dense(weight), AsVector(bias, out), y));
  } else {
    Emit(MakeConv2d(spec, pixels, AsPatchWeights(weight), AsVector(bias, out), y));
  }
  return Simplified(Permuted(y, kChannelsFirst));
}

View Builder::Windows(const View& x, const View& weight, Window2d window, int64_t height,
                      int64_t width) {
  const View pixels = AsPixels(x);
  const View taps = weight.present() ? Dense(MovedLast(weight, 0)) : weight;
  const View y = AllocatePixels(pixels, height, width, pixels.size(3));
  Emit(MakeWindows(window, pixels, taps, y));
  return Simplified(Permuted(y, kChannelsFirst));
}

View Builder::Resample(const View& x, int axis, Resampling outputs) {
  const auto is_identity = [&](int64_t i) {
    return outputs[i].size() == 1 && outputs[i][0].index == i && outputs[i][0].weight == 1;
  };
  if (std::ssize(outputs) == x.size(axis) &&
      std::ranges::all_of(std::views::iota(int64_t{0}, x.size(axis)), is_identity)) {
    return x;
  }
  Require(axis >= 2 || x.rank() < 3);
  const View source = Plain(x.rank() >= 3 ? Contiguous(x, 1) : x, axis);
  View shape = source;
  shape.dims[axis] = DimOf(std::ssize(outputs), source.size(axis) > 1 ? source.stride(axis) : 0);
  const View y = Allocate(shape);
  Emit(MakeResample(std::move(outputs), MovedLast(source, axis), MovedLast(y, axis)));
  return Simplified(y);
}

}  // namespace podring::strided

// Builder's ops on images, which it keeps channels-last.
#include <algorithm>
#include <array>

#include "executor/engine/strided/lowering/builder.h"

namespace podring::strided {
namespace {

constexpr std::array kChannelsLast = {0, 2, 3, 1};
constexpr std::array kChannelsFirst = {0, 3, 1, 2};

// In the time of one multiplication, for one pair of channels and all three products.
bool WinogradPays(const View& x, const View& weight, Window2d window, int64_t height, int64_t width,
                  int64_t samples) {
  constexpr double kFilterTime = 5000;   // For its terms to pass through memory in each step.
  constexpr double kChannelTime = 2500;  // For a tile's transforms, on either side.
  const auto is_plain = [](kernels::Slide s) {
    return s.size == 3 && s.stride == 1 && s.dilation == 1;
  };
  if (!is_plain(window.down) || !is_plain(window.across) || x.dim(0).size() != 1 || !x.HasBatch()) {
    return false;
  }
  const int64_t tiles =
      CeilDiv(height, kernels::kWinogradTile) * CeilDiv(width, kernels::kWinogradTile);
  const double each =
      3 * kernels::kWinogradTerms + kChannelTime / weight.size(0) + kChannelTime / weight.size(1);
  return each * tiles + kFilterTime / samples < 3.0 * 9 * height * width;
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

View Builder::Patches(const View& x, Window2d window, int64_t height, int64_t width) {
  View patches = AsPixels(x);
  const auto after = [&](int axis, kernels::Slide slide, int64_t places) {
    const int64_t read = (places - 1) * slide.stride + (slide.size - 1) * slide.dilation + 1;
    return read - slide.padding - patches.size(axis);
  };
  const std::array<int64_t, 2> ends = {after(1, window.down, height),
                                       after(2, window.across, width)};
  if (window.down.padding > 0 || window.across.padding > 0 || std::ranges::max(ends) > 0) {
    const View framed = AllocatePixels(
        patches, window.down.padding + patches.size(1) + std::max<int64_t>(ends[0], 0),
        window.across.padding + patches.size(2) + std::max<int64_t>(ends[1], 0), patches.size(3));
    View rest = framed;
    for (const int axis : {1, 2}) {
      const int64_t before = (axis == 1 ? window.down : window.across).padding;
      const int64_t end = before + patches.size(axis);
      if (before > 0) Copy(Constant(0), Sliced(rest, axis, 0, before));
      if (end < rest.size(axis)) Copy(Constant(0), Sliced(rest, axis, end, rest.size(axis) - end));
      rest = Sliced(rest, axis, before, patches.size(axis));
    }
    Copy(patches, rest);
    patches = framed;
  }
  patches = Unfold(patches, 1, window.down.size, window.down.stride, window.down.dilation);
  patches = Unfold(patches, 2, window.across.size, window.across.stride, window.across.dilation);
  return Sliced(Sliced(patches, 1, 0, height), 2, 0, width);
}

View Builder::Conv2d(const View& x, const View& weight, const View& bias, Window2d window,
                     int64_t height, int64_t width) {
  Require(weight.rank() == 4 && !weight.HasBatch() && x.size(1) == weight.size(1));
  const int64_t out = weight.size(0);
  if (WinogradPays(x, weight, window, height, width, options_.capacity)) {
    const View pixels = AsPixels(x);
    const View taps = DenseCopy(Permuted(weight, std::array{2, 3, 0, 1}));
    const View terms = AddBuffer({}, {{kernels::kWinogradTerms}, {out}, {weight.size(1)}});
    Emit(MakeFilterTerms(taps, terms));
    const View y = AllocatePixels(pixels, height, width, out);
    Emit(MakeWinograd(window, pixels, terms, AsVector(bias, out), y));
    return Permuted(y, kChannelsFirst);
  }

  // A linear layer on the patches. Either they or the weights are reordered, whichever are fewer.
  const bool by_tap = height * width * options_.capacity > out;
  const int64_t size = weight.SampleSize() / out;
  const View matrix = Reshape(by_tap ? Permuted(weight, kChannelsLast) : weight, {{out}, {size}});
  AsPixels(x);  // Any change of layout comes before the ops that backward runs again.
  const size_t first_op = program_.ops.size();
  View patches = Patches(x, window, height, width);
  if (by_tap) patches = MovedLast(patches, 3);
  if (window.down.stride > 1 || size > weight.size(1)) patches = DenseCopy(patches);
  for (size_t i = first_op; i < program_.ops.size(); ++i) program_.ops[i]->serves_next = true;
  Extents rows = Leading(patches, 3).extents();
  rows.push_back({size});
  return Permuted(Linear(Reshape(patches, rows), matrix, bias), kChannelsFirst);
}

View Builder::Windows(const View& x, const View& weight, Window2d window, int64_t height,
                      int64_t width) {
  const View pixels = AsPixels(x);
  const View taps = weight.present() ? Dense(MovedLast(weight, 0)) : weight;
  const View y = AllocatePixels(pixels, height, width, pixels.size(3));
  Emit(MakeWindows(window, pixels, taps, y));
  return Simplified(Permuted(y, kChannelsFirst));
}

}  // namespace podring::strided

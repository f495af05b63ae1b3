// Convolutions and pooling. A sequence is taken for an image of one row.
#include <algorithm>

#include "executor/engine/strided/lowering/rule.h"

namespace podring::strided {
namespace {

bool IsOfSequence(const Call& c) {
  return BaseName(c.proto()).find("1d") != std::string_view::npos;
}

View AsImage(const Call& c, const View& x) {
  const View image = IsOfSequence(c) ? Unsqueezed(x, x.rank() - 1) : x;
  Require(image.rank() == 4);
  return image;
}

// With the height and width of the call's result.
struct Geometry {
  Window2d window;
  int64_t height = 1;
  int64_t width = 1;
};

// `weight` is absent for a pooling.
Geometry GeometryOf(const Call& c, const View& weight) {
  const Extents result = c.Result();
  const auto slide = [&](int from_end) {
    const auto setting = [&](std::string_view name, int64_t otherwise) {
      const std::vector<int64_t> given = c.Has(name) ? c.Integers(name) : std::vector<int64_t>();
      return given.empty() ? otherwise : given[std::max<int64_t>(std::ssize(given) - from_end, 0)];
    };
    kernels::Slide s = {
        .size = weight.present() ? weight.size(-from_end) : setting("kernel_size", 0),
        .dilation = setting("dilation", 1)};
    s.stride = setting("stride", weight.present() ? 1 : s.size);
    if (!c.Arg("padding").has_text()) s.padding = setting("padding", 0);
    if (c.Arg("padding").text() == "same") s.padding = s.dilation * (s.size - 1) / 2;
    Require(s.size >= 1 && s.stride >= 1 && s.dilation >= 1 && s.padding >= 0);
    return s;
  };
  if (IsOfSequence(c)) return {.window = {.across = slide(1)}, .width = result.back().size};
  return {{slide(2), slide(1)}, result.at(result.size() - 2).size, result.back().size};
}

Views Convolve(Builder& b, const Call& c) {
  const View x = c.Self();
  const View weight = c.Tensor("weight");
  const View bias = c.Tensor("bias");
  const auto [window, height, width] = GeometryOf(c, weight);
  const int64_t groups = c.Integer("groups");
  Require(x.rank() == weight.rank() && groups >= 1);
  const int64_t in = weight.size(1);
  const int64_t out = weight.size(0) / groups;
  if (groups > 1 && in == 1 && out == 1) {
    View y = b.Windows(AsImage(c, x), weight, window, height, width);
    if (bias.present()) y = b.Add(y, Unsqueezed(Unsqueezed(bias, 1), 1));
    return {b.Reshape(y, c.Result())};
  }
  if (!IsOfSequence(c)) return {b.Conv2d(x, weight, bias, {window, groups}, height, width)};
  Views parts;
  for (int64_t group = 0; group < groups; ++group) {
    const View own_bias = bias.present() ? b.Slice(bias, 0, group * out, out) : bias;
    const View own_weight = b.Slice(weight, 0, group * out, out);
    const View own = b.Slice(x, 1, group * in, in);
    parts.push_back(b.Conv1d(own, own_weight, own_bias, window.across, width));
  }
  return {groups == 1 ? parts[0] : b.Join(parts, 1)};
}

Views ConvolveTransposed(Builder& b, const Call& c) {
  const View weight = c.Tensor("weight");
  const auto [window, height, width] = GeometryOf(c, weight);
  const Conv2dSpec spec = {.window = window, .groups = c.Integer("groups"), .transposed = true};
  const View x = AsImage(c, c.Self());
  return {b.Reshape(b.Conv2d(x, AsImage(c, weight), c.Tensor("bias"), spec, height, width),
                    c.Result())};
}

Views PoolMaxima(Builder& b, const Call& c) {
  const auto [window, height, width] = GeometryOf(c, {});
  return {b.Reshape(b.Windows(AsImage(c, c.Self()), {}, window, height, width), c.Result())};
}

// As PyTorch does, it counts the padding but not what `ceil_mode` adds beyond that.
Resampling MeansOfWindows(kernels::Slide slide, int64_t inputs, int64_t outputs,
                          bool counts_padding) {
  Resampling means(outputs);
  for (int64_t i = 0; i < outputs; ++i) {
    const int64_t start = i * slide.stride - slide.padding;
    const Range padded = {start, std::min(start + slide.size, inputs + slide.padding)};
    const Range inside = {std::max<int64_t>(start, 0), std::min(padded.end, inputs)};
    means[i] = MeanOf(inside, (counts_padding ? padded : inside).size());
  }
  return means;
}

Views PoolMeans(Builder& b, const Call& c) {
  const auto [window, height, width] = GeometryOf(c, {});
  Require(!c.Has("divisor_override"));
  const bool counts_padding = c.Arg("count_include_pad").flag();
  View x = AsImage(c, c.Self());
  x = b.Resample(x, 2, MeansOfWindows(window.down, x.size(2), height, counts_padding));
  x = b.Resample(x, 3, MeansOfWindows(window.across, x.size(3), width, counts_padding));
  return {b.Reshape(x, c.Result())};
}

constexpr Rule kWindowRules[] = {
    {"conv1d conv2d", Convolve},
    {"conv_transpose1d conv_transpose2d", ConvolveTransposed},
    {"max_pool1d max_pool2d", PoolMaxima},
    {"avg_pool1d avg_pool2d", PoolMeans},
};

}  // namespace

std::span<const Rule> WindowRules() { return kWindowRules; }

}  // namespace podring::strided

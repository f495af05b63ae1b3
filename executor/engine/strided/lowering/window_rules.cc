// Convolutions, pooling and upsampling. A sequence is taken for an image of one row.
#include <array>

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
  Views parts;
  for (int64_t group = 0; group < groups; ++group) {
    const View own_bias = bias.present() ? b.Slice(bias, 0, group * out, out) : bias;
    const View own_weight = b.Slice(weight, 0, group * out, out);
    const View own = b.Slice(x, 1, group * in, in);
    parts.push_back(IsOfSequence(c) ? b.Conv1d(own, own_weight, own_bias, window.across, width)
                                    : b.Conv2d(own, own_weight, own_bias, window, height, width));
  }
  return {groups == 1 ? parts[0] : b.Join(parts, 1)};
}

// Only where the windows do not overlap. Each pixel then gives a patch of its own.
Views ConvolveTransposed(Builder& b, const Call& c) {
  const View x = AsImage(c, c.Self());
  const View weight = c.Tensor("weight");
  const View bias = c.Tensor("bias");
  const auto [window, height, width] = GeometryOf(c, weight);
  for (const kernels::Slide s : {window.down, window.across}) {
    Require(s.stride == s.size && s.padding == 0 && s.dilation == 1);
  }
  Require(c.Integer("groups") == 1 && height == x.size(2) * window.down.size &&
          width == x.size(3) * window.across.size);
  const int64_t out = weight.size(1);
  const View matrix = b.Reshape(Permuted(weight, std::array{2, 3, 1, 0}),
                                {{weight.SampleSize() / weight.size(0)}, {weight.size(0)}});
  const View rows = b.Linear(MovedLast(x, 1), matrix, {});
  Extents patches = Leading(rows, 1).extents();
  patches.insert(patches.end(), {{window.down.size}, {window.across.size}, {out}});
  View y = b.DenseCopy(Transposed(b.Reshape(rows, patches), 2, 3));
  if (bias.present()) y = b.Add(y, bias);
  return {b.Reshape(Permuted(y, std::array{0, 5, 1, 2, 3, 4}), c.Result())};
}

Views PoolMaxima(Builder& b, const Call& c) {
  const auto [window, height, width] = GeometryOf(c, {});
  return {b.Reshape(b.Windows(AsImage(c, c.Self()), {}, window, height, width), c.Result())};
}

Views PoolAdaptively(Builder& b, const Call& c) {
  const View x = AsImage(c, c.Self());
  const Extents result = c.Result();
  const int64_t height = IsOfSequence(c) ? 1 : result.at(2).size;
  const int64_t width = result.back().size;
  Require(x.size(2) % height == 0 && x.size(3) % width == 0);
  const int64_t rows = x.size(2) / height;
  const int64_t columns = x.size(3) / width;
  const View cells = b.Reshape(x, {result[0], result[1], {height}, {rows}, {width}, {columns}});
  return {
      b.Reshape(b.Sum(cells, std::array{3, 5}, 1.0 / static_cast<double>(rows * columns)), result)};
}

Views PoolMeans(Builder& b, const Call& c) {
  const auto [window, height, width] = GeometryOf(c, {});
  const bool padded = window.down.padding > 0 || window.across.padding > 0;
  Require(!c.Arg("ceil_mode").flag() && !c.Has("divisor_override") &&
          (!padded || c.Arg("count_include_pad").flag()));
  const View patches = MovedLast(b.Patches(AsImage(c, c.Self()), window, height, width), 3);
  const View means = b.Sum(patches, std::array{3, 4},
                           1.0 / static_cast<double>(window.down.size * window.across.size));
  return {b.Reshape(Permuted(means, std::array{0, 5, 1, 2, 3, 4}), c.Result())};
}

// By whole factors.
Views RepeatPixels(Builder& b, const Call& c) {
  View x = MovedLast(c.Self(), 1);
  const Extents result = c.Result();
  Require(x.rank() == 4 && !c.Has("scales_h"));
  for (const int axis : {1, 2}) {
    const int64_t times = result[axis + 1].size / x.size(axis);
    const auto& factors = c.Arg("scale_factors").list().items();
    Require(times * x.size(axis) == result[axis + 1].size &&
            (factors.size() != 2 || NumberOf(factors[axis - 1]) == static_cast<double>(times)));
    x.dims[axis].push_back({.size = times});
  }
  return {Permuted(b.DenseCopy(Simplified(x)), std::array{0, 3, 1, 2})};
}

constexpr Rule kWindowRules[] = {
    {"conv1d conv2d", Convolve},
    {"conv_transpose2d", ConvolveTransposed},
    {"max_pool1d max_pool2d", PoolMaxima},
    {"avg_pool1d avg_pool2d", PoolMeans},
    {"adaptive_avg_pool1d adaptive_avg_pool2d", PoolAdaptively},
    {"upsample_nearest2d", RepeatPixels},
};

}  // namespace

std::span<const Rule> WindowRules() { return kWindowRules; }

}  // namespace podring::strided

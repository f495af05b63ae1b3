// Convolution, pooling and resizing, over one to three sides.
#include <algorithm>
#include <cmath>
#include <utility>

#include "common/range.h"
#include "models/export/call.h"

namespace podring::onnx {
namespace {

constexpr int64_t kMaxUnequalWindows = 4096;

// 2 for max_pool2d.
int64_t SidesByName(const Call& c) { return c.name().at(c.name().find_first_of("123")) - '0'; }

// The last `sides` of `dims`.
Ints Extents(const Dims& dims, int64_t sides) {
  Ints extents;
  for (int64_t i = -sides; i < 0; ++i) extents.push_back(dims.at(dims.size() + i).Fixed());
  Require(std::ranges::all_of(extents, [](int64_t extent) { return extent > 0; }), "it is empty");
  return extents;
}

// PyTorch also takes an input without its first dimension, and ONNX does not.
Tensor AsBatch(Builder& b, const Call& c, int64_t sides) {
  return c.Self().rank() == sides + 2 ? c.Self() : b.Op("Unsqueeze", {c.Self(), Ints{0}});
}

Tensor AsGiven(Builder& b, const Call& c, int64_t sides, const Tensor& batch) {
  return c.Self().rank() == sides + 2 ? batch : b.Op("Squeeze", {batch, Ints{0}});
}

Ints Joined(Ints first, const Ints& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tensor Convolution(Builder& b, const Call& c) {
  const Tensor weight = c.Get("weight");
  const int64_t sides = std::max<int64_t>(weight.rank() - 2, 0);
  const Ints kernel = Extents(weight.dims, sides);
  const Ints dilation = c.IntList("dilation", sides);
  Ints before = c.Arg("padding").has_text() ? Ints(sides) : c.IntList("padding", sides);
  Ints after = before;
  for (int64_t i = 0; i < sides && c.Text("padding") == "same"; ++i) {
    const int64_t total = dilation.at(i) * (kernel[i] - 1);
    before[i] = total / 2;
    after[i] = total - before[i];
  }
  Attributes attributes = {{"kernel_shape", kernel},
                           {"strides", c.IntList("stride", sides)},
                           {"dilations", dilation},
                           {"pads", Joined(before, after)},
                           {"group", c.Int("groups")}};
  const bool transposed = c.name().starts_with("conv_transpose") || c.Flag("transposed");
  if (transposed) attributes.push_back({"output_padding", c.IntList("output_padding", sides)});
  Inputs inputs = {AsBatch(b, c, sides), weight};
  if (c.Has("bias")) inputs.emplace_back(c.Get("bias"));
  return AsGiven(b, c, sides, b.Op(transposed ? "ConvTranspose" : "Conv", inputs, attributes));
}

// Runtimes disagree about ceil_mode, so the last window's overhang becomes padding.
Tensor Pool(Builder& b, const Call& c) {
  Require(!c.Has("divisor_override"), "it has a divisor_override");
  const int64_t sides = SidesByName(c);
  const Ints input = Extents(c.Self().dims, sides);
  const Ints output = Extents(c.dims(), sides);
  const Ints kernel = c.IntList("kernel_size", sides);
  const Ints stride = c.IntList("stride").empty() ? kernel : c.IntList("stride", sides);
  const Ints dilation = c.Has("dilation") ? c.IntList("dilation", sides) : Ints(sides, 1);
  Ints before = c.IntList("padding", sides);
  Ints after;
  for (int64_t i = 0; i < sides; ++i) {
    const int64_t reach = (output[i] - 1) * stride.at(i) + dilation.at(i) * (kernel.at(i) - 1) + 1;
    after.push_back(std::max(before.at(i), reach - input[i] - before[i]));
  }
  Tensor x = AsBatch(b, c, sides);
  Attributes attributes = {{"kernel_shape", kernel}, {"strides", stride}};
  if (c.Has("dilation")) attributes.push_back({"dilations", dilation});
  if (c.Flag("count_include_pad") && after == before) {
    attributes.push_back({"count_include_pad", 1});
  } else if (c.Flag("count_include_pad")) {  // The padding counts, but not the overhang.
    x = b.Op("Pad", {x, Joined(Joined({0, 0}, before), Joined({0, 0}, before))});
    for (int64_t i = 0; i < sides; ++i) after[i] -= std::exchange(before[i], 0);
  }
  attributes.push_back({"pads", Joined(before, after)});
  return AsGiven(b, c, sides, b.Op(c.detail(), {x}, attributes));
}

// Pools one side after another. Windows of unequal length are cut out one by one.
Tensor AdaptivePool(Builder& b, const Call& c) {
  const int64_t sides = SidesByName(c);
  const Ints input = Extents(c.Self().dims, sides);
  const Ints output = Extents(c.dims(), sides);
  Tensor x = c.Self();
  Dims dims = x.dims;
  for (int64_t i = 0; i < sides; ++i) {
    const int64_t axis = std::ssize(dims) - sides + i;
    dims[axis] = {output[i]};
    if (input[i] == output[i]) continue;
    if (input[i] % output[i] == 0) {
      Dims windows = dims;
      windows.insert(windows.begin() + axis + 1, Size{input[i] / output[i]});
      x = b.Op(c.detail(), {b.Reshape(x, windows), Ints{axis + 1}}, {{"keepdims", 0}});
      continue;
    }
    Require(output[i] <= kMaxUnequalWindows, "it has over 4096 windows of unequal length");
    Tensors parts;
    for (int64_t place = 0; place < output[i]; ++place) {
      const Tensor window = b.Slice(x, axis, {place * input[i] / output[i]},
                                    {CeilDiv((place + 1) * input[i], output[i])});
      parts.push_back(b.Op(c.detail(), {window, Ints{axis}}));
    }
    x = b.Concat(parts, axis);
  }
  return x;
}

// For each side, the factor by which PyTorch maps places. One that the user gave takes precedence
// over the ratio of the sizes.
std::vector<double> ResizeFactors(const Call& c, const Ints& input, const Ints& output) {
  const auto& listed = c.Arg("scale_factors").list().items();
  const std::vector<const char*> names = {"scales_d", "scales_h",
                                          input.size() == 1 ? "scales" : "scales_w"};
  std::vector<double> factors;
  for (int i = 0; i < std::ssize(input); ++i) {
    const double given =
        (i < listed.size() ? listed[i] : c.Arg(names[3 - input.size() + i])).real();
    const bool counts = given > 0 && input[i] != output[i] && !c.Flag("align_corners");
    factors.push_back(counts ? given : static_cast<double>(output[i]) / input[i]);
  }
  return factors;
}

// At most factors, runtimes round some places otherwise than PyTorch. Then they are listed.
Tensor Nearest(Builder& b, const Call& c) {
  const int64_t sides = SidesByName(c);
  const Ints input = Extents(c.Self().dims, sides);
  const Ints output = Extents(c.dims(), sides);
  const std::vector<double> factors = ResizeFactors(c, input, output);
  Tensor x = c.Self();
  if (std::ranges::all_of(factors, [](double factor) { return factor == 1 || factor == 2; })) {
    std::vector<float> scales = {1, 1};
    scales.insert(scales.end(), factors.begin(), factors.end());
    return b.Op("Resize", {x, Tensor(), b.Floats(scales, {sides + 2})},
                {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
  }
  const double offset = c.name().starts_with("_upsample_nearest_exact") ? 0.5 : 0;
  for (int64_t i = 0; i < sides; ++i) {
    const Tensor places = b.Op("Add", {b.Cast(b.Range({output[i]}), Dtype::kFloat), offset});
    const Tensor sources = b.Cast(b.Op("Mul", {places, 1 / factors[i]}), Dtype::kInt64);
    x = b.Op("Gather", {x, b.Op("Min", {sources, Ints{input[i] - 1}})}, {{"axis", 2 + i}});
  }
  return x;
}

Tensor Interpolate(Builder& b, const Call& c) {
  const int64_t sides = SidesByName(c);
  const Ints input = Extents(c.Self().dims, sides);
  const Ints output = Extents(c.dims(), sides);
  const std::vector<double> factors = ResizeFactors(c, input, output);
  const Tensor x = c.Self();
  const Attributes attributes = {
      {"mode", std::string(c.detail())},
      {"coordinate_transformation_mode", c.Flag("align_corners") ? "align_corners" : "half_pixel"}};
  // A runtime would round a scaled size down, perhaps from just below a whole number.
  const auto gives_whole_size = [&](int64_t i) {
    return std::abs(factors[i] * input[i] - output[i]) < 1e-6;
  };
  if (std::ranges::all_of(Sequence(0, sides), gives_whole_size)) {
    return b.Op("Resize", {x, Tensor(), Tensor(), b.Sizes(c.dims())}, attributes);
  }
  std::vector<float> scales = {1, 1};
  for (int64_t i = 0; i < sides; ++i) {
    const auto scale = static_cast<float>(factors[i]);
    scales.push_back(gives_whole_size(i) && scale != 1 ? std::nextafter(scale, 2 * scale) : scale);
  }
  return b.Op("Resize", {x, Tensor(), b.Floats(scales, {sides + 2})}, attributes);
}

constexpr Operation kWindowOps[] = {
    {"conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d", Convolution},
    {"convolution _convolution _convolution_mode", Convolution},
    {"max_pool1d max_pool2d max_pool3d", Pool, "MaxPool"},
    {"max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices", Pool, "MaxPool"},
    {"avg_pool1d avg_pool2d avg_pool3d", Pool, "AveragePool"},
    {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d", AdaptivePool, "ReduceMean"},
    {"adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d", AdaptivePool, "ReduceMax"},
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", Nearest},
    {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", Nearest},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", Interpolate, "linear"},
    {"upsample_bicubic2d", Interpolate, "cubic"},
};

}  // namespace

Operations WindowOps() { return kWindowOps; }

}  // namespace podring::onnx

// Layers that standardize their input.
#include <algorithm>
#include <limits>

#include "models/export/call.h"

namespace podring::onnx {
namespace {

// With no scale or shift.
Tensor StandardizeGroups(Builder& b, const Tensor& x, Size groups, double epsilon) {
  const Tensor grouped = b.Op("Reshape", {x, Ints{0, groups.Fixed(), -1}});
  const Tensor normalized = b.Op("InstanceNormalization",
                                 {grouped, b.Expand(b.Scalar(1.0, x.dtype), {groups}),
                                  b.Expand(b.Scalar(0.0, x.dtype), {groups})},
                                 {{"epsilon", epsilon}});
  return b.Reshape(normalized, x.dims);
}

// The named argument, or this value in its dims if it is None.
Tensor GivenOr(Builder& b, const Call& c, const char* name, double value, const Dims& dims) {
  return c.Has(name) ? c.Get(name) : b.Expand(b.Scalar(value, c.dtype()), dims);
}

Tensor ScaleAndShiftChannels(Builder& b, const Call& c, Tensor x) {
  Dims by_channel(c.dims().size() - 1, Size{1});
  by_channel.at(0) = c.dims().at(1);
  if (c.Has("weight")) x = b.Op("Mul", {x, b.Reshape(c.Get("weight"), by_channel)});
  return c.Has("bias") ? b.Op("Add", {x, b.Reshape(c.Get("bias"), by_channel)}) : x;
}

Tensor OverRootMeanSquare(Builder& b, const Tensor& x, const Ints& axes, double epsilon) {
  const Tensor mean_square = b.Op("ReduceMean", {b.Op("Mul", {x, x}), axes});
  return b.Op("Div", {x, b.Op("Sqrt", {b.Op("Add", {mean_square, epsilon})})});
}

Ints AllAxesBut(int64_t kept, int64_t rank) {
  Ints axes = Sequence(0, rank);
  std::erase(axes, kept);
  return axes;
}

Tensor BatchNorm(Builder& b, const Call& c) {
  const Tensor x = c.Self();
  if (c.Flag("training")) {  // As without running statistics.
    const Ints axes = AllAxesBut(1, x.rank());
    const Tensor centred = b.Op("Sub", {x, b.Op("ReduceMean", {x, axes})});
    return ScaleAndShiftChannels(b, c, OverRootMeanSquare(b, centred, axes, c.Real("eps")));
  }
  const Dims channels = {x.dims.at(1)};
  return b.Op("BatchNormalization",
              {x, GivenOr(b, c, "weight", 1, channels), GivenOr(b, c, "bias", 0, channels),
               c.Get("running_mean"), c.Get("running_var")},
              {{"epsilon", c.Real("eps")}});
}

Tensor NormalizeGroups(Builder& b, const Call& c, Size groups) {
  return ScaleAndShiftChannels(b, c, StandardizeGroups(b, c.Self(), groups, c.Real("eps")));
}

Tensor GroupNorm(Builder& b, const Call& c) {
  return NormalizeGroups(b, c, c.SizeOf("num_groups"));
}

Tensor InstanceNorm(Builder& b, const Call& c) {
  return c.Flag("use_input_stats") ? NormalizeGroups(b, c, c.dims().at(1)) : BatchNorm(b, c);
}

Tensor LayerNorm(Builder& b, const Call& c) {
  const Dims normalized = c.SizeList("normalized_shape");
  Inputs inputs = {c.Self(), GivenOr(b, c, "weight", 1, normalized)};
  if (c.Has("bias")) inputs.emplace_back(c.Get("bias"));
  return b.Op("LayerNormalization", inputs,
              {{"axis", -std::ssize(normalized)}, {"epsilon", c.Real("eps")}});
}

Tensor RmsNorm(Builder& b, const Call& c) {
  const double least = c.dtype() == Dtype::kDouble ? std::numeric_limits<double>::epsilon()
                                                   : std::numeric_limits<float>::epsilon();
  const Ints axes = Sequence(-std::ssize(c.SizeList("normalized_shape")), 0);
  const Tensor x = OverRootMeanSquare(b, c.Self(), axes, c.Has("eps") ? c.Real("eps") : least);
  return c.Has("weight") ? b.Op("Mul", {x, c.Get("weight")}) : x;
}

// A dim of -1 means one norm for the whole tensor.
Tensor WeightNorm(Builder& b, const Call& c) {
  const Tensor v = c.Get("v");
  const Ints axes = AllAxesBut(c.Int("dim") == -1 ? -1 : c.Axis("dim", v.rank()), v.rank());
  const Tensor norm = axes.empty() ? b.Op("Abs", {v}) : b.Op("ReduceL2", {v, axes});
  return b.Op("Mul", {v, b.Op("Div", {c.Get("g"), norm})});
}

constexpr Operation kNormalizationOps[] = {
    {"batch_norm", BatchNorm}, {"group_norm", GroupNorm}, {"instance_norm", InstanceNorm},
    {"layer_norm", LayerNorm}, {"rms_norm", RmsNorm},     {"_weight_norm", WeightNorm},
};

}  // namespace

Operations NormalizationOps() { return kNormalizationOps; }

}  // namespace podring::onnx

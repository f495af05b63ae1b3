// Sums, moments, norms, softmax and cross-entropy.
#include <algorithm>
#include <limits>

#include "executor/engine/strided/lowering/rule.h"

namespace podring::strided {
namespace {

using Code = kernels::Instruction::Code;
using Moments = Builder::Moments;
using Axes = std::vector<int>;

Axes AllBut(const View& x, std::initializer_list<int> kept) {
  Axes axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(kept, axis) == 0) axes.push_back(axis);
  }
  return axes;
}

// The values of one sample that a reduction takes together.
double CountAlong(const View& x, const Axes& axes) {
  double count = 1;
  for (const int axis : axes) count *= static_cast<double>(x.size(axis));
  return count;
}

void RequireWithinSample(const View& x, const Axes& axes) {
  for (const int axis : axes) Require(!ExtentOf(x.dim(axis)).batch);
}

Views Sum(Builder& b, const Call& c) {
  const View x = c.Self();
  const Axes axes = c.Axes("dim", x.rank());
  RequireWithinSample(x, axes);
  return {b.Reshape(b.Sum(x, axes, c.Is({"mean"}) ? 1 / CountAlong(x, axes) : 1), c.Result())};
}

Views Spread(Builder& b, const Call& c) {
  const View x = c.Self();
  const Axes axes = c.Axes("dim", x.rank());
  RequireWithinSample(x, axes);
  const double correction = c.Has("unbiased")     ? c.Number("unbiased")
                            : c.Has("correction") ? c.Number("correction")
                                                  : 1;
  const double count = CountAlong(x, axes);
  Require(count > correction);
  const View variance =
      b.Reshape(b.Affine(b.MomentsOf(x, axes).variance, count / (count - correction)), c.Result());
  return {c.Is({"var"}) ? variance : b.Unary(Code::kNorm, variance)};
}

Views WeightNorm(Builder& b, const Call& c) {
  const View v = c.Tensor("v");
  Require(!v.HasBatch());
  const Axes axes = AllBut(v, {c.Integer("dim") == -1 ? -1 : c.Axis("dim", v.rank())});
  const View norm = b.Unary(Code::kSqrt, b.Sum(b.Multiply(v, v), axes));
  return {b.Multiply(v, b.Divide(c.Tensor("g"), norm))};
}

Views LayerNorm(Builder& b, const Call& c) {
  const View x = c.Self();
  const std::vector<int64_t> shape = c.Integers("normalized_shape");
  Extents rows = Leading(x, static_cast<int>(shape.size())).extents();
  rows.push_back({.size = CountOf(shape)});
  const double epsilon = c.Has("eps") ? c.Number("eps") : std::numeric_limits<float>::epsilon();
  const View weight = c.Tensor("weight");
  const View bias = c.Tensor("bias");
  return {b.Reshape(b.Norm(c.Is({"layer_norm"}), epsilon, b.Reshape(x, rows), weight, bias),
                    c.Result())};
}

// A value for each channel, so that it broadcasts over `x`. It may be absent.
View ByChannel(Builder& b, const View& values, const View& x) {
  Extents extents(x.rank());
  extents.at(1).size = x.size(1);
  return values.present() ? b.Reshape(values, extents) : values;
}

View Standardize(Builder& b, const Call& c, const View& x, const Moments& moments) {
  const View weight = ByChannel(b, c.Tensor("weight"), x);
  const View bias = ByChannel(b, c.Tensor("bias"), x);
  const View deviation = b.Unary(Code::kSqrt, b.Affine(moments.variance, 1, c.Number("eps")));
  const View scale = b.Divide(weight.present() ? weight : b.Constant(1), deviation);
  const View center = b.Multiply(moments.mean, scale);
  const View shift = bias.present() ? b.Add(bias, center, -1) : b.Affine(center, -1);
  return b.ScaleChannels(x, scale, shift);
}

Views InstanceNorm(Builder& b, const Call& c) {
  const View x = c.Self();
  Require(!c.Has("running_mean"));
  RequireWithinSample(x, AllBut(x, {0}));
  return {Standardize(b, c, x, b.MomentsOf(x, AllBut(x, {0, 1})))};
}

Views GroupNorm(Builder& b, const Call& c) {
  const View x = c.Self();
  RequireWithinSample(x, AllBut(x, {0}));
  const Extent groups = {c.Integer("num_groups")};
  Extents split = x.extents();
  Require(groups.size >= 1);
  split.at(1).size /= groups.size;
  split.insert(split.begin() + 1, groups);
  // Each channel's moments come first, since those are sums of whole vectors.
  const Moments each = b.MomentsOf(x, AllBut(x, {0, 1}));
  const Extents by_channel(split.begin(), split.begin() + 3);
  const Moments between = b.MomentsOf(b.Reshape(each.mean, by_channel), Axes{2});
  const View within = b.Sum(b.Reshape(each.variance, by_channel), Axes{2},
                            1.0 / static_cast<double>(split[2].size));
  const auto spread = [&](const View& v) {
    return b.Reshape(Expanded(v, by_channel), each.mean.extents());
  };
  return {Standardize(b, c, x, {spread(between.mean), spread(b.Add(within, between.variance))})};
}

// Each sample's moments are taken while it is in the cache, and only those are combined.
Views BatchNorm(Builder& b, const Call& c) {
  const View x = c.Self();
  RequireWithinSample(x, AllBut(x, {0}));
  if (!c.Arg("training").flag()) {
    const View mean = ByChannel(b, c.Tensor("running_mean"), x);
    return {Standardize(b, c, x, {mean, ByChannel(b, c.Tensor("running_var"), x)})};
  }
  Require(x.HasBatch());
  const Axes axes = AllBut(x, {1});
  const Moments each = b.MomentsOf(x, axes);
  const View mean = b.BatchMean({}, each.mean);
  const View between =
      b.BatchMean({.code = kernels::Function::kDeviation}, each.mean, Detached(mean));
  const View variance = b.Add(b.BatchMean({}, each.variance), between);
  for (const bool of_variance : {false, true}) {
    const std::string_view name = of_variance ? "running_var" : "running_mean";
    if (!c.Has(name)) continue;
    const Variable* running = c.model().Find(c.Arg(name).variable());
    Require(running != nullptr && running->kind == proto::Variable::BUFFER && running->reads == 1 &&
            c.model().training());
    b.Emit(MakeMovingAverage(*running, b.Dense(of_variance ? variance : mean),
                             static_cast<float>(c.Number("momentum")),
                             static_cast<int64_t>(CountAlong(x, axes)), of_variance));
  }
  return {Standardize(b, c, x, {mean, variance})};
}

Views LowerSoftmax(Builder& b, const Call& c) {
  const View x = c.Self();
  const int axis = c.Axis("dim", x.rank());
  return {Transposed(b.Softmax(Transposed(x, axis, -1), c.Is({"log_softmax"})), axis, -1)};
}

// Importing has made a sum over tokens of a loss like this.
Views LowerCrossEntropy(Builder& b, const Call& c) {
  const View x = c.Self();
  Require(x.rank() >= 2 && c.Integer("reduction") == 0 && !c.Has("weight") &&
          c.TypeOf(c.Arg("target")) == DType::kInt64);
  return {b.CrossEntropy(MovedLast(x, 1), c.Tensor("target"), c.Integer("ignore_index"),
                         c.Number("label_smoothing"))};
}

constexpr Rule kReductionRules[] = {
    {"sum mean", Sum},
    {"var std", Spread},
    {"_weight_norm", WeightNorm},
    {"layer_norm rms_norm", LayerNorm},
    {"instance_norm", InstanceNorm},
    {"group_norm", GroupNorm},
    {"batch_norm", BatchNorm},
    {"softmax log_softmax", LowerSoftmax},
    {"cross_entropy_loss", LowerCrossEntropy},
};

}  // namespace

std::span<const Rule> ReductionRules() { return kReductionRules; }

}  // namespace podring::strided

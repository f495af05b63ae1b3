// Upsampling and adaptive pooling, an axis at a time.
#include <algorithm>
#include <array>
#include <cmath>

#include "executor/engine/strided/lowering/rule.h"

namespace podring::strided {
namespace {

Views PoolAdaptively(Builder& b, const Call& c) {
  View x = c.Self();
  const Extents result = c.Result();
  Require(x.rank() == (BaseName(c.proto()).ends_with("1d") ? 3 : 4));
  std::vector<int> whole;  // The axes that shrink to one value.
  for (int axis = 2; axis < x.rank(); ++axis) {
    const int64_t inputs = x.size(axis);
    const int64_t outputs = result[axis].size;
    if (outputs == 1) whole.push_back(axis);
    Resampling means;
    for (int64_t i = 0; i < outputs && outputs > 1; ++i) {
      const Range cell = {i * inputs / outputs, CeilDiv((i + 1) * inputs, outputs)};
      means.push_back(MeanOf(cell, cell.size()));
    }
    if (outputs > 1) x = b.Resample(x, axis, std::move(means));
  }
  double count = 1;
  for (const int axis : whole) count *= static_cast<double>(x.size(axis));
  return {whole.empty() ? x : b.Sum(x, whole, 1 / count)};
}

// How far the input moves for one output. It is a float, as in PyTorch, whose rounding picks
// pixels.
float StepOf(const Call& c, int axis, int64_t inputs, int64_t outputs) {
  if (c.Arg("align_corners").flag()) {
    return outputs > 1 ? static_cast<float>(inputs - 1) / static_cast<float>(outputs - 1) : 0;
  }
  std::optional<double> scale;
  for (const char* name : {"scales", axis == 2 ? "scales_h" : "scales_w"}) {
    if (c.Has(name)) scale = c.Number(name);
  }
  const auto& factors = c.Arg("scale_factors").list().items();
  if (axis - 2 < factors.size()) scale = NumberOf(factors[axis - 2]);
  return scale > 0 ? static_cast<float>(1 / *scale)
                   : static_cast<float>(inputs) / static_cast<float>(outputs);
}

std::vector<WeightedInput> SourcesOf(const Call& c, float output, float step, int64_t last) {
  const std::string_view name = BaseName(c.proto());
  if (name.find("nearest") != name.npos) {
    const float place = (name.find("exact") != name.npos ? output + 0.5F : output) * step;
    return {{.index = std::min(static_cast<int64_t>(place), last)}};
  }
  const float place =
      c.Arg("align_corners").flag() ? output * step : std::max((output + 0.5F) * step - 0.5F, 0.0F);
  const int64_t before = std::min(static_cast<int64_t>(place), last);
  const float share = place - static_cast<float>(before);
  if (before == last || share == 0) return {{.index = before}};
  return {{before, 1 - share}, {before + 1, share}};
}

// Rows come last, when they are longest.
Views Interpolate(Builder& b, const Call& c) {
  View x = c.Self();
  const Extents result = c.Result();
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const int64_t inputs = x.size(axis);
    Resampling sources(result.at(axis).size);
    const float step = StepOf(c, axis, inputs, std::ssize(sources));
    Require(std::ssize(sources) != inputs || step == 1 || inputs == 1);
    for (size_t i = 0; i < sources.size(); ++i) {
      sources[i] = SourcesOf(c, static_cast<float>(i), step, inputs - 1);
    }
    x = b.Resample(x, axis, std::move(sources));
  }
  return {x};
}

constexpr Rule kResamplingRules[] = {
    {"adaptive_avg_pool1d adaptive_avg_pool2d", PoolAdaptively},
    {"upsample_nearest1d upsample_nearest2d _upsample_nearest_exact1d _upsample_nearest_exact2d "
     "upsample_linear1d upsample_bilinear2d",
     Interpolate},
};

}  // namespace

std::span<const Rule> ResamplingRules() { return kResamplingRules; }

}  // namespace podring::strided

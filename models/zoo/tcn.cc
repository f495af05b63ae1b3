#include "models/zoo/tcn.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "models/graph/builder.h"

namespace podring {
namespace {

constexpr int kTcnChannels = 32;
constexpr int kTcnKernel = 3;
constexpr double kTcnDropout = 0.1;

// Dims are numbered as in ATen, with the batch as 0.
int SliceOf(GraphBuilder& g, int x, int dim, Range range) {
  GraphBuilder::Dims dims = DimsOfSample(g.value(x));
  if (std::exchange(dims[dim - 1], range.size()) == range.size()) return x;
  return g.Apply("slice.Tensor",
                 {ValueArg("self", x), IntegerArg("dim", dim), IntegerArg("start", range.begin),
                  IntegerArg("end", range.end), IntegerArg("step", 1)},
                 dims);
}

int Transposed(GraphBuilder& g, int x) {
  const Shape shape = g.shape(x);
  return g.Apply("transpose.int",
                 {ValueArg("self", x), IntegerArg("dim0", 1), IntegerArg("dim1", 2)},
                 {shape.width, shape.channels});
}

// The channels of [features, time] that are labels.
int LabelChannels(GraphBuilder& g, int x, const proto::Windowing& windowing) {
  std::vector<Range> runs;
  for (const int label : windowing.labels()) {
    if (runs.empty() || runs.back().end != label) runs.push_back({.begin = label});
    runs.back().end = label + 1;
  }
  if (runs.size() == 1) return SliceOf(g, x, 1, runs.front());
  proto::Argument tensors = NoneArg("tensors");
  for (const Range run : runs)
    *tensors.mutable_list()->add_items() = ValueArg("", SliceOf(g, x, 1, run));
  return g.Apply("cat", {tensors, IntegerArg("dim", 1)},
                 {windowing.labels_size(), g.shape(x).width});
}

// The channels of the last step, which sees the whole window.
int Convolved(GraphBuilder& g, int x, int window) {
  x = g.CausalConv("stem", x, kTcnChannels, 1, 1);
  for (int level = 0, seen = 1; seen < window && g.status().ok(); ++level) {
    const int dilation = 1 << level;
    const int y =
        g.CausalConv(absl::StrCat("blocks.", level), x, kTcnChannels, kTcnKernel, dilation);
    x = g.Add(x, g.Relu(y));
    seen += (kTcnKernel - 1) * dilation;
  }
  return SliceOf(g, x, 2, {.begin = window - 1, .end = window});
}

}  // namespace

absl::StatusOr<Model> TcnModel(const proto::Windowing& windowing) {
  const int horizon = windowing.horizon();
  const int labels = windowing.labels_size();
  std::vector<float> scales;
  std::vector<float> shifts;
  for (const proto::Windowing::Feature& feature : windowing.features()) {
    scales.push_back(static_cast<float>(1 / feature.deviation()));
    shifts.push_back(static_cast<float>(-feature.mean() / feature.deviation()));
  }
  std::vector<float> deviations;
  std::vector<float> means;
  for (const int label : windowing.labels()) {
    deviations.push_back(static_cast<float>(windowing.features(label).deviation()));
    means.push_back(static_cast<float>(windowing.features(label).mean()));
  }

  GraphBuilder g({windowing.window(), windowing.features_size()}, {});
  int x = Transposed(g, g.ScaleAndShift("input", GraphBuilder::kInput, scales, shifts));
  // A series drifts to levels that training never saw, so the net gets only the distances from one.
  const int level = g.Apply(
      "mean.dim",
      {ValueArg("self", x), IntegersArg("dim", {2}), FlagArg("keepdim", true), NoneArg("dtype")},
      {windowing.features_size(), 1});
  x = g.Elementwise("sub.Tensor", x, {ValueArg("other", level), IntegerArg("alpha", 1)});
  const int own_past = LabelChannels(g, x, windowing);
  const int own_level = LabelChannels(g, level, windowing);
  g.DetachAll();

  const int summary = g.Dropout(Convolved(g, x, windowing.window()), kTcnDropout);
  const int joint = g.Reshape(g.Linear("head", summary, labels * horizon), {labels, horizon});
  int y = g.Add(g.LinearOnLastDim("skip", own_past, horizon), joint);
  y = g.Elementwise("add.Tensor", y, {ValueArg("other", own_level), IntegerArg("alpha", 1)});
  return g.Finish(g.ScaleAndShift("label", Transposed(g, y), deviations, means), {horizon, labels});
}

Weights TcnWeights(const Model& model, uint64_t seed) {
  const Weights drawn = InitialWeights(model, seed);
  std::map<std::string, absl::Cord> values;
  for (const Variable& variable : model.variables()) {
    if (!variable.name.starts_with("head.") && !variable.name.starts_with("skip."))
      values[variable.name] = BytesOf(model, drawn, variable);
  }
  return JoinWeights(model, values);
}

// Neighbouring windows are much alike, so a long series needs few passes.
AdamWRecipe TcnRecipeFor(int64_t windows) {
  constexpr int64_t kSteps = 800;
  windows = std::max<int64_t>(windows, 1);
  const int64_t batch = std::clamp<int64_t>(std::bit_floor<uint64_t>(windows / 256), 32, 256);
  return {.epochs = static_cast<int>(
              std::clamp<int64_t>(CeilDiv(kSteps, CeilDiv(windows, batch)), 2, 100)),
          .batch_size = static_cast<int>(batch),
          .learning_rate = 0.003,
          .weight_decay = 0.05};
}

}  // namespace podring

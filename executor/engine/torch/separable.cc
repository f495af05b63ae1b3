#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randn_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <ranges>
#include <set>

#include "common/range.h"
#include "executor/engine/torch/analyze.h"
#include "executor/engine/torch/operation.h"
#include "executor/engine/torch/tensors.h"
#include "models/graph/batch_totals.h"
#include "models/graph/calls.h"

namespace podring::libtorch {
namespace {

bool HasBatch(const proto::Value& value) {
  return std::ranges::any_of(value.dims(),
                             [](const proto::Size& dim) { return dim.per_sample() != 0; });
}

// Whether the call draws each value of a batch on its own, so that any constant can stand for them.
bool DrawsForEachSample(const proto::Call& call) {
  static const std::set<std::string_view> names = {"bernoulli", "bernoulli_", "normal",
                                                   "normal_",   "rand",       "rand_like",
                                                   "randn",     "randn_like", "uniform_"};
  return names.contains(BaseName(call)) && call.results_size() == 1 && HasBatch(call.results(0));
}

// What the calls alone rule out.
bool MayBeSeparable(const proto::Function& function, std::set<int> batches) {
  for (const proto::Call& call : function.calls()) {
    if ((call.random() && !DrawsForEachSample(call)) || call.reduction() != proto::Call::LOCAL)
      return false;
    const auto is_batch = [&](int id) { return batches.contains(id); };
    if (std::ranges::any_of(ValuesRead(call), is_batch) &&
        std::ranges::none_of(call.results(), HasBatch)) {
      return false;
    }
    for (const proto::Value& result : call.results()) {
      if (HasBatch(result)) batches.insert(result.id());
    }
  }
  return true;
}

// Reals go up to 2, so that samples still differ once they are cast to indices.
at::Tensor WideNoise(const proto::Value& type, int64_t batch) {
  const at::Tensor noise = Noise(type, batch);
  return noise.is_floating_point() ? noise.mul(2) : noise;
}

// For some of the frame's samples, with copies of its values.
Frame SliceOf(Frame frame, Range samples) {
  frame.batch = samples.size();
  for (auto& [id, input] : frame.values)
    input = input.toTensor().slice(0, samples.begin, samples.end).clone();
  return frame;
}

std::vector<at::Tensor> OutputsOf(const proto::Function& function, Frame frame) {
  for (const proto::Call& call : function.calls()) {
    Operation(call).Run(frame, RandomKey(0, RandomUse::kDropout));
    if (call.random()) frame.values.at(call.results(0).id()).toTensor().fill_(0.5);
  }
  std::vector<at::Tensor> outputs;
  for (const proto::Value& output : function.outputs()) {
    const at::Tensor tensor = frame.values.at(output.id()).toTensor();
    outputs.push_back(tensor.reshape(DimsAt(output, frame.batch)).to(at::kDouble));
  }
  return outputs;
}

// Takes the loss of a batch, and then those of its slices. The slices get the batch's totals, and
// their rows of its outputs, since the model's own layers may mix samples.
class LossTrial {
 public:
  static constexpr int64_t kSamples = 5;

  // Each label is noise, or else has the two values 1 and `low` in each slice.
  LossTrial(const TraceAnalysis& analysis, const VariableList& variables, std::optional<int> low)
      : analysis_(analysis) {
    for (const proto::Variable& variable : variables) {
      batch_.variables[variable.name()] = TensorOf(variable);
    }
    batch_.whole_batch = kSamples;
    for (const proto::Value& input : analysis.inputs)
      batch_.values[input.id()] = WideNoise(input, kSamples);
    for (const proto::Value& label : analysis.labels) {
      const at::Tensor target = Noise(label, kSamples);
      batch_.values[label.id()] = target;
      if (!low) continue;
      const at::Tensor is_low = at::arange(target.numel()).remainder(3).eq(0);
      target.fill_(1).masked_fill_(is_low.view(target.sizes()), *low);
    }
  }

  double LossOf(Range samples) {
    Frame frame = SliceOf(batch_, samples);
    const std::set<int> outputs = analysis_.output_ids();
    for (const proto::Call& call : analysis_.calls) {
      Operation(call).Run(frame, RandomKey(0, RandomUse::kDropout));
      if (call.random()) frame.values.at(call.results(0).id()).toTensor().fill_(0.5);
      for (const proto::Value& result : call.results()) {
        if (!IsTotal(call) && !outputs.contains(result.id())) continue;
        c10::IValue& value = frame.values.at(result.id());
        const c10::IValue& whole = of_batch_.emplace(result.id(), value.deepcopy()).first->second;
        value = IsTotal(call) ? whole.deepcopy()
                              : whole.toTensor().slice(0, samples.begin, samples.end).clone();
      }
    }
    return frame.values.at(*analysis_.loss).toTensor()[0].item<double>();
  }

 private:
  const TraceAnalysis& analysis_;
  Frame batch_;
  std::map<int, c10::IValue> of_batch_;  // From the first call of LossOf.
};

// A loss that fails in the trial, or is NaN there, shows nothing.
bool TrialShowsMixing(const TraceAnalysis& analysis, const VariableList& variables,
                      std::optional<int> low) try {
  constexpr double kRounding = 1e-3;
  const c10::NoGradGuard no_grad;
  LossTrial trial(analysis, variables, low);
  const double whole = trial.LossOf({.end = LossTrial::kSamples});
  double mean = 0;
  double scale = kRounding;
  for (const Range slice : {Range{.end = 2}, Range{.begin = 2, .end = LossTrial::kSamples}}) {
    const double loss = trial.LossOf(slice);
    mean += loss * slice.size() / LossTrial::kSamples;
    scale = std::max(scale, std::abs(loss));
  }
  return std::abs(mean - whole) > kRounding * scale;
} catch (const std::exception&) {
  return false;
}

}  // namespace

// Noise alone would pass a loss that selects the samples with y == 1.
bool LossMixesSamples(const TraceAnalysis& analysis, const VariableList& variables) {
  return TrialShowsMixing(analysis, variables, std::nullopt) ||
         TrialShowsMixing(analysis, variables, 0) || TrialShowsMixing(analysis, variables, -1);
}

bool IsSeparable(const proto::Function& function, const std::map<int, proto::Value>& inputs,
                 const VariableList& variables) try {
  const auto ids = std::views::keys(inputs);
  if (!MayBeSeparable(function, {ids.begin(), ids.end()})) return false;
  std::set<std::string> read;
  for (const proto::Call& call : function.calls()) {
    for (std::string& name : VariablesRead(call)) read.insert(std::move(name));
  }

  constexpr int64_t kBatch = 5;
  const c10::NoGradGuard no_grad;
  Frame frame;
  for (const proto::Variable& variable : variables) {
    if (!read.contains(variable.name())) continue;
    at::Tensor& tensor = frame.variables[variable.name()] = TensorOf(variable);
    // A weight that starts at zero would hide what it scales.
    if (variable.kind() == proto::Variable::TRAINED)
      tensor = at::randn_like(tensor).mul_(0.05).add_(tensor);
  }
  for (const auto& [id, input] : inputs) frame.values[id] = WideNoise(input, kBatch);
  const std::vector<at::Tensor> whole = OutputsOf(function, SliceOf(frame, {.end = kBatch}));
  const std::vector<at::Tensor> first = OutputsOf(function, SliceOf(frame, {.end = 1}));
  const std::vector<at::Tensor> rest =
      OutputsOf(function, SliceOf(frame, {.begin = 1, .end = kBatch}));
  for (size_t i = 0; i < whole.size(); ++i) {
    constexpr double kRounding = 1e-4;
    // A mask may be infinite, or nearly.
    const at::Tensor sizes = whole[i].abs();
    const auto scale = sizes.masked_fill(sizes.lt(1e4).logical_not(), 0).max().item<double>();
    if (!at::cat({first[i], rest[i]})
             .allclose(whole[i], kRounding, kRounding * scale, /*equal_nan=*/true)) {
      return false;
    }
  }
  return true;
} catch (const std::exception&) {
  return false;
}

}  // namespace podring::libtorch

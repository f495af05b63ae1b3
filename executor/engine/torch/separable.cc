#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randn_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>

#include "common/range.h"
#include "executor/engine/torch/analyze.h"
#include "executor/engine/torch/operation.h"
#include "executor/engine/torch/tensors.h"
#include "models/graph/batch_totals.h"
#include "models/graph/program.h"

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
bool MayBeSeparable(const proto::Program& program) {
  std::set<int> batches;
  for (const proto::Value& input : program.inputs()) batches.insert(input.id());
  for (const proto::Call& call : program.calls()) {
    if (call.random() && !DrawsForEachSample(call)) return false;
    const auto is_batch = [&](int id) { return batches.contains(id); };
    if (std::ranges::any_of(ValuesRead(call), is_batch) &&
        std::ranges::none_of(call.results(), HasBatch))
      return false;
    for (const proto::Value& result : call.results()) {
      if (HasBatch(result)) batches.insert(result.id());
    }
  }
  return !program.has_target();
}

// The outputs for a slice of the frame's inputs.
std::vector<at::Tensor> RunSlice(const proto::Program& program, Frame frame, Range samples) {
  frame.batch = samples.size();
  for (auto& [id, input] : frame.values)
    input = input.toTensor().slice(0, samples.begin, samples.end).clone();
  for (const proto::Call& call : program.calls()) {
    Operation(call).Run(frame, RandomKey(0, RandomUse::kDropout));
    if (call.random()) frame.values.at(call.results(0).id()).toTensor().fill_(0.5);
  }
  std::vector<at::Tensor> outputs;
  for (const proto::Value& output : program.outputs()) {
    outputs.push_back(frame.values.at(output.id()).toTensor().reshape(DimsAt(output, frame.batch)));
  }
  return outputs;
}

// Takes the loss of a batch, and then those of its slices. The slices get the batch's totals, and
// their rows of its prediction, since the model's own layers may mix samples.
class LossTrial {
 public:
  static constexpr int64_t kSamples = 5;

  // The target is noise, or else has the two values 1 and `low` in each slice.
  LossTrial(const TraceAnalysis& analysis, const VariableList& variables, std::optional<int> low)
      : analysis_(analysis) {
    for (const proto::Variable& variable : variables) {
      batch_.variables[variable.name()] = TensorOf(variable);
    }
    batch_.values[0] = Noise(analysis.input, kSamples).mul_(2);
    if (!analysis.target) return;
    at::Tensor& target = batch_.target = Noise(*analysis.target, kSamples);
    if (!low) return;
    const at::Tensor is_low = at::arange(target.numel()).remainder(3).eq(0);
    target.fill_(1).masked_fill_(is_low.view(target.sizes()), *low);
  }

  double LossOf(Range samples) {
    const auto rows = [&](const at::Tensor& all) {
      return all.slice(0, samples.begin, samples.end).clone();
    };
    Frame frame = {.batch = samples.size(), .whole_batch = kSamples, .variables = batch_.variables};
    frame.values[0] = rows(batch_.values.at(0).toTensor());
    if (analysis_.target) frame.target = rows(batch_.target);
    for (const proto::Call& call : analysis_.calls) {
      Operation(call).Run(frame, RandomKey(0, RandomUse::kDropout));
      if (call.random()) frame.values.at(call.results(0).id()).toTensor().fill_(0.5);
      for (const proto::Value& result : call.results()) {
        if (!IsTotal(call) && result.id() != analysis_.prediction) continue;
        c10::IValue& value = frame.values.at(result.id());
        const c10::IValue& whole = of_batch_.emplace(result.id(), value.deepcopy()).first->second;
        value = IsTotal(call) ? whole.deepcopy() : rows(whole.toTensor());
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

bool IsSeparable(const proto::Program& program, const VariableList& variables) try {
  if (!MayBeSeparable(program)) return false;
  std::set<std::string> read;
  for (const proto::Call& call : program.calls()) {
    ForEachArgument(call,
                    [&](const proto::Argument& argument) { read.insert(argument.variable()); });
  }
  constexpr int64_t kBatch = 5;
  const c10::NoGradGuard no_grad;
  Frame frame;
  for (const proto::Variable& variable : variables) {
    if (!read.contains(variable.name())) continue;
    const at::Tensor& tensor = frame.variables[variable.name()] = TensorOf(variable);
    // A weight that starts at zero would hide what it scales.
    if (variable.kind() == proto::Variable::TRAINED) tensor.add_(at::randn_like(tensor), 0.05);
  }
  // Up to 2, so that samples still differ once they are cast to tokens.
  for (const proto::Value& input : program.inputs())
    frame.values[input.id()] = Noise(input, kBatch).mul_(2);

  const std::vector<at::Tensor> whole = RunSlice(program, frame, {.end = kBatch});
  const std::vector<at::Tensor> first = RunSlice(program, frame, {.end = 1});
  const std::vector<at::Tensor> rest = RunSlice(program, frame, {.begin = 1, .end = kBatch});
  for (size_t i = 0; i < whole.size(); ++i) {
    constexpr double kRounding = 1e-4;
    const auto scale = whole[i].abs().max().item<double>();
    if (!at::cat({first[i], rest[i]}).allclose(whole[i], 0, kRounding * scale)) return false;
  }
  return true;
} catch (const std::exception&) {
  return false;
}

}  // namespace podring::libtorch

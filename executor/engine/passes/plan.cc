#include "executor/engine/passes/plan.h"

#include <absl/log/absl_check.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <exception>
#include <map>
#include <new>
#include <numeric>
#include <ranges>
#include <utility>

#include "common/text/lines.h"
#include "common/text/quoted.h"

namespace podring {
namespace {

// Hands out gradient buffers, taking the most recently freed one first: it is still in the cache.
class GradientPool {
 public:
  explicit GradientPool(Arena& arena) : arena_(arena) {}

  float* Take(int64_t floats) {
    std::vector<float*>& free = free_[floats];
    if (free.empty()) return arena_.Allocate(floats).data();
    float* buffer = free.back();
    free.pop_back();
    return buffer;
  }

  void Return(float* buffer, int64_t floats) { free_[floats].push_back(buffer); }

 private:
  Arena& arena_;
  std::map<int64_t, std::vector<float*>> free_;
};

std::vector<int> OutsideInputs(const Model& model, Range nodes) {
  std::vector<int> values;
  for (auto node = static_cast<int>(nodes.begin); node < nodes.end; ++node) {
    std::ranges::copy_if(model.node(node).inputs(), std::back_inserter(values),
                         [&](int value) { return value <= nodes.begin; });
  }
  return values;
}

std::vector<int> Outputs(const Model& model, Range nodes) {
  const auto first = static_cast<int>(nodes.begin);
  std::vector<int> values(model.node(first).has_program() ? nodes.size() : 1);
  std::iota(values.begin(), values.end(), nodes.end + 1 - std::ssize(values));
  return values;
}

// The factors must lie within the weight's place, and that among the parameters not yet dealt out.
void CheckFactors(const FactoredGradient& factored, Range remaining) {
  const Range weight = factored.weight();
  ABSL_CHECK(remaining.begin <= weight.begin && weight.end <= remaining.end);
  ABSL_CHECK(weight.begin % kStateAlignment == 0 && weight.end % kStateAlignment == 0);
  for (const Segment& factor : factored.factors()) {
    ABSL_CHECK(weight.begin <= factor.range.begin && factor.range.end <= weight.end);
  }
}

}  // namespace

Plan::Plan(const Model& model, const Backend& backend, int replicas, Arena& arena, Workers& workers)
    : model_(model), backend_(backend), workers_(workers), plain_{model.parameters()} {
  const Layout layout = backend.layout();
  const auto floats = [&](int value) { return model.shape(value).size() * layout.capacity(); };

  // Only the values between stages exist in memory, and backward needs them all.
  std::vector<Tensor> tensors(model.num_nodes() + 1);
  const auto materialize = [&](int value) {
    tensors[value] = {.shape = model.shape(value), .values = arena.Allocate(floats(value)).data()};
  };
  materialize(0);
  std::vector<Range> runs;
  for (int node = 0; node < model.num_nodes();) {
    const Range fused = runs.emplace_back(backend.Fuse(model, node));
    ABSL_CHECK(fused.begin == node && fused.end > node && fused.end <= model.num_nodes());
    node = static_cast<int>(fused.end);
    for (const int value : Outputs(model, fused)) materialize(value);
  }
  input_ = tensors.front();

  // A gradient lives from its value's last reader back to the stage that made the value.
  GradientPool gradients(arena);
  const bool trains = model.needs_gradient(model.num_nodes());
  if (trains) tensors.back().gradient = gradients.Take(floats(model.num_nodes()));
  output_ = tensors.back();
  int64_t scratch_floats = 0;
  for (const Range nodes : std::views::reverse(runs)) {
    const std::vector<int> values = OutsideInputs(model, nodes);
    std::vector<Tensor> inputs(values.size());
    for (size_t i = values.size(); i-- > 0;) {
      Tensor& tensor = tensors[values[i]];
      ABSL_CHECK(tensor.values != nullptr) << "value " << values[i] << " is hidden within a stage";
      tensor.accumulate = tensor.gradient != nullptr;
      if (model.needs_gradient(values[i]) && !tensor.accumulate) {
        const bool in_place = i == 0 && model.readers(values[i]) == 1 &&
                              backend.WritesGradientInPlace(model.node(nodes.begin));
        tensor.gradient = in_place ? tensor.values : gradients.Take(floats(values[i]));
      }
      inputs[i] = tensor;
    }
    std::vector<Tensor> outputs;
    for (const int value : Outputs(model, nodes)) outputs.push_back(tensors[value]);
    // The ring sends a prefix of the gradients as soon as a stage has called it complete. The
    // prefixes go by training's nodes, and evaluation may have more.
    const int64_t completes = trains ? model.CompleteAfter(static_cast<int>(nodes.begin)) : 0;
    ABSL_CHECK(steps_.empty() || completes >= steps_.back().completes);
    const StageContext context = {.model = model,
                                  .nodes = nodes,
                                  .inputs = std::move(inputs),
                                  .output = outputs.back(),
                                  .earlier_outputs = {outputs.begin(), outputs.end() - 1},
                                  .layout = layout,
                                  .replicas = replicas,
                                  .arena = arena,
                                  .workers = workers};
    steps_.push_back({.nodes = nodes,
                      .stage = backend.MakeStage(context),
                      .has_backward = context.output.gradient != nullptr,
                      .completes = completes});
    scratch_floats = std::max(scratch_floats, steps_.back().stage->scratch_floats());
    if (FactoredGradient* factored = steps_.back().stage->factored_gradient()) {
      CheckFactors(*factored, plain_.back());
      factored_.push_back(factored);
      plain_.back().end = factored->weight().begin;
      plain_.push_back({.begin = factored->weight().end, .end = model.parameters().end});
    }
    for (const Tensor& output : outputs) {
      if (output.gradient != nullptr)
        gradients.Return(output.gradient, output.shape.size() * layout.capacity());
    }
  }
  if (trains) ABSL_CHECK_EQ(steps_.back().completes, model.parameters().end);
  std::ranges::reverse(steps_);
  scratch_ = arena.Allocate(scratch_floats).data();
}

absl::Status Plan::Forward(std::span<const float> samples, Pass pass, Stopwatch& stopwatch) {
  ABSL_CHECK(pass.samples() >= 1 && pass.samples() <= backend_.layout().capacity());
  ABSL_CHECK_EQ(std::ssize(samples), pass.samples() * input_.shape.size());
  awaiting_backward_ = 0;
  pass.scratch = scratch_;
  backend_.Pack(samples, input_);
  stopwatch.Lap(Stopwatch::Phase::kBatch);
  for (const Step& step : steps_) {
    const auto& calls = model_.node(static_cast<int>(step.nodes.begin)).program().calls();
    if (pass.only_totals && std::ranges::none_of(calls, &proto::Call::feeds_total)) continue;
    ABSL_RETURN_IF_ERROR(Run(step, &Stage::Forward, pass));
    stopwatch.Lap(Stopwatch::Phase::kForward, step.nodes);
  }
  if (pass.training()) awaiting_backward_ = pass.samples();
  return absl::OkStatus();
}

absl::Status Plan::Backward(Pass pass, Stopwatch& stopwatch,
                            absl::FunctionRef<void(int64_t)> completed) {
  // Backward reads what Forward left, and some stages write their gradients over that.
  const int samples = std::exchange(awaiting_backward_, 0);
  ABSL_CHECK(pass.training() && pass.samples() == samples) << "Backward follows no such Forward";
  pass.scratch = scratch_;
  for (const Step& step : std::views::reverse(steps_)) {
    if (step.has_backward) {
      ABSL_RETURN_IF_ERROR(Run(step, &Stage::Backward, pass));
      stopwatch.Lap(Stopwatch::Phase::kBackward, step.nodes);
    }
    completed(step.completes);
    stopwatch.Lap(Stopwatch::Phase::kExchange);
  }
  return absl::OkStatus();
}

absl::Status Plan::Run(const Step& step, void (Stage::*direction)(const Pass&),
                       const Pass& pass) const {
  try {
    (*step.stage.*direction)(pass);
    return absl::OkStatus();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    // LibTorch appends a stack trace.
    return absl::InvalidArgumentError(absl::StrFormat(
        "the layer %s fails on a batch of %d (%s); check that the data and --batch-size suit it",
        Quoted(model_.node(static_cast<int>(step.nodes.begin)).name()), pass.samples(),
        FirstLine(error.what())));
  }
}

std::vector<Segment> Plan::written() const {
  // Replica 0's buffers are the model's, as in DDP.
  std::vector<Segment> segments = {{.range = {.end = plain_.front().begin}, .source = 0},
                                   {.range = plain_.front()}};
  for (size_t i = 0; i < factored_.size(); ++i) {
    std::ranges::copy(factored_[i]->factors(), std::back_inserter(segments));
    segments.push_back({.range = plain_[i + 1]});
  }
  return segments;
}

void Plan::Gradients(const float* update, const GradientConsumer& consumer) {
  workers_.Run([&](int part) {
    for (const Range plain : plain_) {
      const Range share = plain.AlignedPart(part, workers_.parts(), kStateAlignment);
      if (!share.empty()) consumer.take(share, update + share.begin);
    }
  });
  // The first layer comes last, so the next forward finds its weights in the cache.
  for (FactoredGradient* factored : factored_) factored->Expand(update, consumer);
}

}  // namespace podring

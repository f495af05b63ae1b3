#include "executor/engine/passes/plan.h"

#include <absl/log/absl_check.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <exception>
#include <new>
#include <ranges>
#include <utility>

#include "common/text/lines.h"
#include "executor/engine/isa.h"
#include "executor/engine/kernels/dispatch.h"
#include "executor/engine/ops/reorder.h"
#include "executor/engine/passes/memory.h"
#include "executor/engine/strided/stages.h"
#include "executor/engine/torch_module.h"

namespace podring {
namespace {

// Tuned stages are named by all their layers, and LibTorch's by their first.
std::string LayersOf(const Model& model, const Group* group) {
  if (group == nullptr) return "(layout)";
  std::string names;
  for (const int index : group->calls) {
    const proto::Call& call = model.call(index);
    if (call.invariant()) continue;
    absl::StrAppend(&names, names.empty() ? "" : ", ",
                    call.module().empty() ? BaseName(call) : call.module());
    if (!group->match) break;
  }
  return names;
}

bool FeedsTotal(const Model& model, const Schedule::Step& step) {
  const auto feeds = [&](int call) { return call < 0 || model.call(call).feeds_total(); };
  return step.group != nullptr ? std::ranges::any_of(step.group->calls, feeds)
                               : feeds(model.writer(step.inputs.front().value));
}

absl::StatusOr<std::unique_ptr<Stage>> MakeStage(const Group* group, const StageContext& context) {
  if (group == nullptr) return tuned::MakeReorder(context);
  if (group->match) return group->match->make(context);
  return MakeLibTorchStage(context);
}

absl::StatusOr<std::vector<NamedStage>> MakeStages(const Schedule::Step& step,
                                                   const StageContext& context,
                                                   const PlanOptions& options) {
  if (step.group != nullptr && step.group->kind == Group::kStrided) {
    const bool bf16 = options.precision == proto::TrainingSpec::BF16 && MultipliesBf16();
    return strided::MakeStages(context, options.isa, bf16);
  }
  std::vector<NamedStage> stages;
  stages.push_back(
      {.layers = LayersOf(context.model, step.group),
       .output = context.outputs.empty() ? "" : DimsText(context.outputs.back().type.dims),
       .feeds_total = FeedsTotal(context.model, step),
       .variables = context.model.VariablesOf(context.calls)});
  ABSL_ASSIGN_OR_RETURN(stages[0].stage, MakeStage(step.group, context));
  return stages;
}

// The all-reduce sends a prefix of the gradients as soon as backward has passed all who write to
// it.
void FindCompletedPrefixes(std::span<Plan::Step> steps, int64_t dense_end) {
  for (Plan::Step& step : steps) {
    step.completes = dense_end;
    for (const Variable* variable : step.variables) {
      if (variable->trained()) dense_end = std::min(dense_end, variable->range.begin);
    }
  }
}

absl::Status RunStep(const Plan::Step& step, void (Stage::*direction)(const Pass&),
                     const Pass& pass) {
  try {
    (*step.stage.*direction)(pass);
    return absl::OkStatus();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const BadValue& error) {
    return absl::InvalidArgumentError(error.what());
  } catch (const std::exception& error) {
    // LibTorch appends a stack trace.
    return absl::InvalidArgumentError(absl::StrFormat(
        "the model fails on a batch of %d (%s); check that the data and --batch-size suit it",
        pass.samples, FirstLine(error.what())));
  }
}

}  // namespace

Plan::Plan(const Model& model, const PlanOptions& options, Workers& workers)
    : capacity_(options.capacity),
      workers_(&workers),
      rows_(std::make_unique<RowGradients>(model, options.dense_end)),
      plain_{{.begin = model.parameters().begin,
              .end = std::min(model.parameters().end, options.dense_end)}} {}

absl::StatusOr<Plan> Plan::Create(const Model& model, const PlanOptions& options, Arena& arena,
                                  Workers& workers) {
  const kernels::Table& kernels = ChooseKernels(options.isa, options.capacity);
  const Layout lanes = {.lanes = kernels.lanes,
                        .blocks = static_cast<int>(CeilDiv(options.capacity, kernels.lanes))};
  FusionOptions fusion = {.several_cores = workers.parts() > 1,
                          .lanes_idle = 2 * options.capacity <= lanes.capacity()};
  if (options.engine != proto::TrainingSpec::TORCH) fusion.target = {.lanes = lanes};
  ABSL_ASSIGN_OR_RETURN(const std::vector<Group> groups, Fuse(model, fusion));
  const Schedule schedule = AssignLayouts(model, groups, {.blocks = options.capacity}, lanes);
  Memory memory = AssignMemory(model, schedule, arena);

  Plan plan(model, options, workers);
  const int64_t dense_end = plan.plain_.front().end;
  plan.given_ = std::move(memory.given);
  plan.outputs_ = std::move(memory.outputs);
  std::set<const Variable*> begun;
  int64_t scratch_floats = 0;
  for (size_t i = schedule.steps.size(); i-- > 0;) {
    const Group* group = schedule.steps[i].group;
    StageContext context = {.model = model,
                            .inputs = std::move(memory.steps[i].inputs),
                            .outputs = std::move(memory.steps[i].outputs),
                            .capacity = options.capacity,
                            .replicas = options.replicas,
                            .tiled = options.tiles > 1,
                            .kernels = kernels,
                            .arena = arena,
                            .workers = workers,
                            .rows = *plan.rows_};
    if (group != nullptr) {
      context.calls = group->calls;
      context.input_ids = group->inputs;
      context.output_ids = group->outputs;
      for (const Variable* variable : model.VariablesOf(group->calls)) {
        if (memory.steps[i].has_backward && !begun.insert(variable).second)
          context.begun.insert(variable);
      }
    }
    ABSL_ASSIGN_OR_RETURN(std::vector<NamedStage> stages,
                          MakeStages(schedule.steps[i], context, options));
    for (NamedStage& named : std::views::reverse(stages)) {
      Stage& stage =
          *plan.steps_.emplace_back(std::move(named), memory.steps[i].has_backward).stage;
      scratch_floats = std::max(scratch_floats, stage.scratch_floats());
      if (FactoredGradient* factored = stage.factored_gradient()) plan.AddFactored(*factored);
    }
  }
  std::ranges::reverse(plan.steps_);
  FindCompletedPrefixes(plan.steps_, dense_end);
  plan.scratch_ = arena.Allocate(scratch_floats).data();
  if (model.training()) plan.rows_->Allocate(options.tiles, arena);
  return plan;
}

// The factors must lie within the weight's place, and that among the parameters not yet dealt out.
void Plan::AddFactored(FactoredGradient& factored) {
  const Range weight = factored.weight();
  const Range remaining = plain_.back();
  ABSL_CHECK(remaining.begin <= weight.begin && weight.end <= remaining.end);
  ABSL_CHECK(weight.begin % kStateAlignment == 0 && weight.end % kStateAlignment == 0);
  for (const Segment& factor : factored.factors()) {
    ABSL_CHECK(weight.begin <= factor.range.begin && factor.range.end <= weight.end);
  }
  factored_.push_back(&factored);
  plain_.back().end = weight.begin;
  plain_.push_back({.begin = weight.end, .end = remaining.end});
}

absl::Status Plan::Forward(Pass pass, Stopwatch& stopwatch) {
  ABSL_CHECK(pass.samples >= 1 && pass.samples <= capacity_);
  awaiting_backward_ = 0;
  pass.scratch = scratch_;
  for (int i = 0; i < std::ssize(steps_); ++i) {
    if (pass.only_totals && !steps_[i].feeds_total) continue;
    ABSL_RETURN_IF_ERROR(RunStep(steps_[i], &Stage::Forward, pass));
    stopwatch.Lap(Stopwatch::Phase::kForward, i);
  }
  if (pass.training()) awaiting_backward_ = pass.samples;
  return absl::OkStatus();
}

absl::Status Plan::Backward(Pass pass, Stopwatch& stopwatch,
                            absl::FunctionRef<void(int64_t)> completed) {
  // Backward reads what Forward left, and some stages write their gradients over that.
  const int samples = std::exchange(awaiting_backward_, 0);
  ABSL_CHECK(pass.training() && pass.samples == samples) << "Backward follows no such Forward";
  pass.scratch = scratch_;
  if (!pass.adds_rows) rows_->Begin(pass.rows);
  for (auto i = static_cast<int>(steps_.size()); i-- > 0;) {
    if (steps_[i].has_backward) {
      ABSL_RETURN_IF_ERROR(RunStep(steps_[i], &Stage::Backward, pass));
      stopwatch.Lap(Stopwatch::Phase::kBackward, i);
    }
    completed(steps_[i].completes);
    stopwatch.Lap(Stopwatch::Phase::kExchange);
  }
  return absl::OkStatus();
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
  workers_->Run([&](int part) {
    for (const Range plain : plain_) {
      const Range share = plain.AlignedPart(part, workers_->parts(), kStateAlignment);
      if (!share.empty()) consumer.take(share, update + share.begin);
    }
  });
  // The first layer comes last, so the next forward finds its weights in the cache.
  for (FactoredGradient* factored : factored_) factored->Expand(update, consumer);
}

}  // namespace podring

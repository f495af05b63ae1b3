#include "executor/engine/strided/stages.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <map>
#include <memory>
#include <ranges>
#include <stdexcept>
#include <string>
#include <utility>

#include "executor/engine/kernels/strided/dispatch.h"
#include "executor/engine/strided/lowering/lowering.h"
#include "executor/engine/strided/places.h"

namespace podring::strided {
namespace {

// Each once, in their order.
std::vector<std::string> Distinct(const StagePlan& plan, std::string (*text_of)(const Op&)) {
  std::vector<std::string> texts;
  for (const auto* tasks : {&plan.body, &plan.prelude}) {
    for (const Task& task : *tasks) {
      std::string text = text_of(*task.op);
      if (!text.empty() && std::ranges::count(texts, text) == 0) texts.push_back(std::move(text));
    }
  }
  return texts;
}

// Each part takes a fixed share of the samples, and sums its own gradients of what they share.
class StridedStage final : public Stage {
 public:
  StridedStage(std::shared_ptr<Program> program, StagePlan plan, const Machine& machine)
      : program_(std::move(program)),
        plan_(std::move(plan)),
        kernels_(machine.kernels),
        workers_(machine.context.workers) {}

  std::string kernel() const override {
    return absl::StrJoin(Distinct(plan_, [](const Op& op) { return op.name(); }), " + ");
  }
  int64_t scratch_floats() const override {
    return plan_.first_part + workers_.parts() * plan_.part_floats;
  }

  void Forward(const Pass& pass) override {
    const auto runs = [&](const Task& task) { return !pass.only_totals || task.feeds_total; };
    for (const Task& task : plan_.prelude | std::views::filter(runs)) {
      const Frame frame = For(task, WholeBatch(pass));
      task.op->Prepare(frame, /*backward=*/false);
      task.op->Forward(frame);
    }
    ForEachPart(pass, [&](const Frame& frame) {
      for (const Task& task : plan_.body | std::views::filter(runs)) {
        task.op->Prepare(For(task, frame), /*backward=*/false);
      }
    });
    ForEachTile(pass, [&](const Frame& frame) {
      for (const Task& task : plan_.body | std::views::filter(runs))
        task.op->Forward(For(task, frame));
    });
  }

  void Backward(const Pass& pass) override {
    ForEachPart(pass, [&](const Frame& frame) {
      ClearSharedGradients(frame);
      for (const Task& task : plan_.body | std::views::filter(&Task::has_backward)) {
        task.op->Prepare(For(task, frame), /*backward=*/true);
      }
    });
    ForEachTile(pass, [&](const Frame& frame) {
      Clear(plan_.untouched, frame);
      for (const Task& task : plan_.body | std::views::filter(&Task::recomputed)) {
        task.op->Forward(For(task, frame));
      }
      for (const Task& task : std::views::reverse(plan_.body)) Differentiate(task, frame);
    });
    if (workers_.parts() > 1) ForEachPart(pass, [&](const Frame& frame) { AddParts(frame); });
    for (const Task& task : std::views::reverse(plan_.prelude)) {
      if (task.has_backward) task.op->Prepare(For(task, WholeBatch(pass)), /*backward=*/true);
      Differentiate(task, WholeBatch(pass));
    }
  }

 private:
  Frame FrameOf(const Pass& pass, int part, int parts) const {
    Frame frame = {.pass = pass, .kernels = kernels_, .part = part, .parts = parts};
    float* own = pass.scratch + plan_.first_part + part * plan_.part_floats;
    frame.bases[Place::kState] = const_cast<float*>(pass.state);
    frame.bases[Place::kUpdate] = pass.update;
    frame.bases[Place::kScratch] = pass.scratch;
    frame.bases[Place::kPartScratch] = own;
    frame.scratch = own + plan_.op_scratch;
    frame.gemm_scratch = own + plan_.gemm_scratch;
    return frame;
  }

  Frame WholeBatch(const Pass& pass) const {
    Frame frame = FrameOf(pass, /*part=*/0, /*parts=*/1);
    frame.samples = {.end = pass.samples};
    return frame;
  }

  static Frame For(const Task& task, Frame frame) {
    frame.prepared = frame.pass.scratch + task.prepared;
    return frame;
  }

  void ForEachPart(const Pass& pass, absl::FunctionRef<void(const Frame&)> work) const {
    workers_.Run([&](int part) { work(FrameOf(pass, part, workers_.parts())); });
  }

  void ForEachTile(const Pass& pass, absl::FunctionRef<void(const Frame&)> work) const {
    ForEachPart(pass, [&](Frame frame) {
      const Range share = Range{.end = pass.samples}.Part(frame.part, frame.parts);
      const int64_t tiles = CeilDiv(share.size(), plan_.tile);
      for (int64_t tile = 0; tile < tiles; ++tile) {
        frame.samples = share.Part(tile, tiles);
        work(frame);
      }
    });
  }

  static void Clear(std::span<const Clearing> clearings, const Frame& frame) {
    for (const Clearing& clearing : clearings) {
      std::fill_n(frame.At(clearing.place), clearing.size * frame.samples.size(), 0.0F);
    }
  }

  static void Differentiate(const Task& task, const Frame& frame) {
    if (!task.has_backward) return;
    Clear(task.clearings, frame);
    task.op->Backward(For(task, frame));
  }

  // The first part clears what it then adds to, which leaves that in its own cache.
  void ClearSharedGradients(const Frame& frame) const {
    for (const SharedGradient& shared : plan_.shared_gradients) {
      if (frame.part == 0 ? shared.begun : !shared.part.exists()) continue;
      std::fill_n(frame.At(frame.part == 0 ? shared.total : shared.part), shared.size, 0.0F);
    }
  }

  void AddParts(const Frame& frame) const {
    for (const SharedGradient& shared : plan_.shared_gradients) {
      const Range share =
          Range{.end = shared.size}.AlignedPart(frame.part, frame.parts, kStateAlignment);
      for (int part = 1; part < frame.parts && shared.part.exists() && !share.empty(); ++part) {
        float* own = FrameOf(frame.pass, part, frame.parts).At(shared.part, share.begin);
        frame.AddTo({.data = frame.At(shared.total, share.begin), .column = 1},
                    {.data = own, .column = 1}, 1, share.size());
      }
    }
  }

  std::shared_ptr<Program> program_;  // It owns the ops.
  StagePlan plan_;
  const kernels::StridedTable& kernels_;
  Workers& workers_;
};

NamedStage Named(const Program& program, const StagePlan& plan) {
  NamedStage named = {
      .layers = absl::StrJoin(Distinct(plan, [](const Op& op) { return op.layer; }), ", ")};
  for (const auto* tasks : {&plan.prelude, &plan.body}) {
    for (const Task& task : *tasks) named.feeds_total = named.feeds_total || task.feeds_total;
  }
  if (!plan.body.empty()) {
    std::vector<int64_t> dims;
    const auto heavy = std::ranges::find_if(plan.body, &Op::heavy, &Task::op);
    const Op& shown = *(heavy != plan.body.end() ? *heavy : plan.body.back()).op;
    for (const Extent extent : shown.operands.front().view.extents()) {
      if (extent.size > 1) dims.push_back(extent.size);
    }
    named.output = DimsText(dims);
  }
  for (const SharedGradient& shared : plan.shared_gradients) {
    if (const Variable* variable = program.buffers[shared.buffer].variable) {
      named.variables.push_back(variable);
    }
  }
  return named;
}

}  // namespace

bool HoldsIntegers(const proto::Value& value) { return value.dtype().starts_with('I'); }

Fit FitOf(const Model& model, std::span<const int> calls) {
  std::map<int, int> reads;
  for (const int index : calls) {
    for (const int id : ValuesRead(model.call(index))) ++reads[id];
  }
  std::vector<int> outputs;
  for (const int index : calls) {
    for (const proto::Value& result : model.call(index).results()) {
      if (!HoldsIntegers(result) && model.readers(result.id()) > reads[result.id()])
        outputs.push_back(result.id());
    }
  }
  const std::optional<Program> program = Lower(model, calls, outputs, {});
  if (!program) return Fit::kNone;
  if (std::ranges::any_of(program->ops, &Op::heavy)) return Fit::kHeavy;
  return std::ranges::any_of(program->ops, &Op::delegates) ? Fit::kNone : Fit::kLight;
}

absl::StatusOr<std::vector<NamedStage>> MakeStages(const StageContext& context, proto::Isa isa,
                                                   bool bf16) try {
  const auto program = std::make_shared<Program>(
      Lower(context.model, context.calls, context.output_ids, {context.capacity, bf16}).value());
  const Machine machine = {.context = context, .kernels = StridedKernels(isa)};
  std::vector<StagePlan> plans = Schedule(*program, context);
  AssignPlaces(*program, plans, machine);
  std::vector<NamedStage> stages;
  stages.reserve(plans.size());
  for (StagePlan& plan : plans) {
    stages.push_back(Named(*program, plan));
    stages.back().stage = std::make_unique<StridedStage>(program, std::move(plan), machine);
  }
  return stages;
} catch (const std::runtime_error& fault) {
  return absl::InvalidArgumentError(fault.what());
}

}  // namespace podring::strided

#include "executor/engine/strided/schedule.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

namespace podring::strided {
namespace {

// The ops that these buffers depend on.
std::set<const Op*> OpsBehind(const Program& program, std::set<int> buffers, bool with_effects) {
  std::set<const Op*> behind;
  for (const auto& op : std::views::reverse(program.ops)) {
    const auto is_wanted = [&](const Operand& operand) {
      return operand.written() && buffers.contains(operand.view.buffer);
    };
    if (!(with_effects && op->has_effect()) && std::ranges::none_of(op->operands, is_wanted))
      continue;
    behind.insert(op.get());
    for (const Operand& operand : op->operands) {
      if (operand.read()) buffers.insert(operand.view.buffer);
    }
  }
  return behind;
}

std::set<int> Outputs(const Program& program, const Model& model, bool only_for_totals) {
  std::set<int> outputs;
  for (int i = 0; i < std::ssize(program.buffers); ++i) {
    const std::optional<int> id = program.buffers[i].output;
    if (id && (!only_for_totals || model.call(model.writer(*id)).feeds_total())) outputs.insert(i);
  }
  return outputs;
}

std::vector<StagePlan> CutStages(const Program& program, const Model& model) {
  const auto live = OpsBehind(program, Outputs(program, model, false), /*with_effects=*/true);
  const auto feeding = OpsBehind(program, Outputs(program, model, true), /*with_effects=*/false);
  std::vector<StagePlan> stages(1);
  std::vector<Task> waiting;  // For the prelude of the stage that the next body op goes to.
  std::set<int> written;      // By the last stage's body.
  const auto reads_body = [&](const Task& task) {
    return std::ranges::any_of(task.op->operands, [&](const Operand& operand) {
      return written.contains(operand.view.buffer);
    });
  };
  const auto stage_for = [&](bool heavy) -> StagePlan& {
    const auto is_heavy = [](const Task& task) { return task.op->heavy(); };
    if ((heavy && std::ranges::any_of(stages.back().body, is_heavy)) ||
        std::ranges::any_of(waiting, reads_body)) {
      stages.emplace_back();
      written.clear();
    }
    std::ranges::copy(std::exchange(waiting, {}), std::back_inserter(stages.back().prelude));
    return stages.back();
  };
  for (const auto& op : program.ops) {
    if (!live.contains(op.get())) continue;
    const Task task = {.op = op.get(), .feeds_total = feeding.contains(op.get())};
    const Operand& first = op->operands.front();
    if (op->takes_whole_batch() || !first.written() ||
        !program.buffers[first.view.buffer].per_sample) {
      waiting.push_back(task);
      continue;
    }
    stage_for(op->heavy() || op->serves_next).body.push_back(task);
    for (const Operand& operand : op->operands) {
      if (operand.written()) written.insert(operand.view.buffer);
    }
  }
  stage_for(/*heavy=*/false);
  return stages;
}

class Differentiation {
 public:
  Differentiation(const Program& program, const StageContext& context)
      : buffers_(program.buffers),
        context_(context),
        differentiable_(buffers_.size()),
        begun_(buffers_.size()) {
    for (size_t i = 0; i < buffers_.size(); ++i) {
      const Buffer& buffer = buffers_[i];
      const Tensor* outer = OuterTensor(buffer, context);
      const bool has_gradient = outer != nullptr && outer->gradient != nullptr;
      differentiable_[i] = (buffer.input && has_gradient) ||
                           (buffer.variable != nullptr && buffer.variable->trained());
      begun_[i] = (buffer.output && has_gradient) || context.begun.contains(buffer.variable) ||
                  (buffer.input && has_gradient && !IsFirstToWrite(outer->gradient));
    }
  }

  void Run(std::vector<StagePlan>& stages) {
    for (const StagePlan& stage : stages) {
      for (const auto* tasks : {&stage.prelude, &stage.body}) {
        for (const Task& task : *tasks) Propagate(*task.op);
      }
    }
    for (StagePlan& stage : std::views::reverse(stages)) {
      for (auto* tasks : {&stage.body, &stage.prelude}) {
        for (Task& task : std::views::reverse(*tasks)) Reverse(task, stage);
      }
    }
    for (int i = 0; i < std::ssize(buffers_); ++i) {
      if (!differentiable_[i] || begun_[i]) continue;
      if (buffers_[i].variable != nullptr) stages.front().shared_gradients.push_back({.buffer = i});
      if (buffers_[i].input) stages.front().untouched.push_back({.buffer = i});
    }
  }

 private:
  // Two inputs may be views of one value, and then share a gradient.
  bool IsFirstToWrite(const float* gradient) const {
    return std::ranges::any_of(context_.inputs, [&](const Tensor& input) {
      return input.gradient == gradient && !input.accumulate;
    });
  }
  bool ShareGradient(int one, int other) const {
    return one == other || (other >= 0 && buffers_[one].input && buffers_[other].input &&
                            OuterTensor(buffers_[one], context_)->gradient ==
                                OuterTensor(buffers_[other], context_)->gradient);
  }

  bool Flows(const Operand& operand) const {
    return operand.read() && !operand.view.detached && differentiable_[operand.view.buffer];
  }
  bool Flows(const Op& op) const {
    return std::ranges::any_of(op.operands, [&](const Operand& operand) { return Flows(operand); });
  }

  void Propagate(const Op& op) {
    if (!Flows(op)) return;
    for (const Operand& operand : op.operands) {
      if (operand.written()) differentiable_[operand.view.buffer] = true;
    }
  }

  void Reverse(Task& task, StagePlan& stage) {
    std::vector<Operand>& operands = task.op->operands;
    task.has_backward =
        Flows(*task.op) && std::ranges::any_of(operands, [&](const Operand& operand) {
          return operand.written() && begun_[operand.view.buffer];
        });
    for (Operand& operand : operands) {
      if (!task.has_backward || !Flows(operand)) continue;
      const int buffer = operand.view.buffer;
      const bool shared = !buffers_[buffer].per_sample;
      const bool alone = std::ranges::count_if(operands, [&](const Operand& other) {
                           return ShareGradient(buffer, other.view.buffer);
                         }) == 1;
      const bool can_overwrite =
          operand.role == Operand::kInput || operand.role == Operand::kGradientOnly;
      operand.has_gradient = true;
      operand.accumulate = begun_[buffer] || shared || !alone || !can_overwrite ||
                           !operand.view.Covers(buffers_[buffer].size);
      if (shared &&
          std::ranges::count(stage.shared_gradients, buffer, &SharedGradient::buffer) == 0) {
        stage.shared_gradients.push_back({.buffer = buffer, .begun = begun_[buffer]});
      }
      if (!shared && operand.accumulate && !begun_[buffer])
        task.clearings.push_back({.buffer = buffer});
      Begin(buffer);
    }
  }

  void Begin(int buffer) {
    begun_[buffer] = true;
    for (int other = 0; buffers_[buffer].input && other < std::ssize(buffers_); ++other) {
      if (ShareGradient(buffer, other)) begun_[other] = true;
    }
  }

  const std::vector<Buffer>& buffers_;
  const StageContext& context_;
  std::vector<bool> differentiable_;
  std::vector<bool> begun_;  // Whether an op later in the program has written the gradient.
};

// The calls may name some only for their dims, and the stages answer for their gradients too.
void DeclareUnread(Program& program, const StageContext& context) {
  for (const Variable* variable : context.model.VariablesOf(context.calls)) {
    if (!variable->trained() ||
        std::ranges::count(program.buffers, variable, &Buffer::variable) > 0)
      continue;
    program.buffers.push_back({.size = variable->range.size(), .variable = variable});
  }
  for (size_t i = 0; i < context.inputs.size(); ++i) {
    const int id = context.input_ids[i];
    if (std::ranges::count(program.buffers, std::optional(id), &Buffer::input) > 0) continue;
    program.buffers.push_back(
        {.size = context.inputs[i].type.size(), .per_sample = true, .input = id});
  }
}

}  // namespace

const Tensor* OuterTensor(const Buffer& buffer, const StageContext& context) {
  if (!buffer.input && !buffer.output) return nullptr;
  const std::vector<int>& ids = buffer.input ? context.input_ids : context.output_ids;
  const auto index =
      std::ranges::find(ids, buffer.input ? *buffer.input : *buffer.output) - ids.begin();
  return &(buffer.input ? context.inputs : context.outputs).at(index);
}

std::vector<StagePlan> Schedule(Program& program, const StageContext& context) {
  std::vector<StagePlan> stages = CutStages(program, context.model);
  if (std::ranges::any_of(context.outputs, &Tensor::gradient)) {
    DeclareUnread(program, context);
    Differentiation(program, context).Run(stages);
  }
  return stages;
}

}  // namespace podring::strided

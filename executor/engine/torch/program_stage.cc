#include <ATen/ops/scalar_tensor.h>
#include <absl/log/absl_check.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "executor/engine/torch/operation.h"
#include "executor/engine/torch/parts.h"
#include "models/graph/batch_totals.h"
#include "models/graph/program.h"

namespace podring::libtorch {
namespace {

// A program's calls through ATen and autograd.
//
// ATen runs on one thread, since its sums depend on its thread count. If the program is separable,
// cores get a fixed slice of the batch each, and the slices' gradients are added in order.
class ProgramStage final : public Stage {
 public:
  explicit ProgramStage(const StageContext& context)
      : model_(context.model),
        index_(context.first_node()),
        program_(model_.node(index_).program()),
        variables_(model_.VariablesOf(index_)),
        inputs_(context.inputs),
        outputs_(context.earlier_outputs),
        workers_(context.workers),
        operations_(program_.calls().begin(), program_.calls().end()),
        expiring_(operations_.size()),
        first_total_(TotalsOffset(model_, index_)),
        tapes_(program_.separable() && std::ranges::none_of(program_.calls(), IsTotal)
                   ? workers_.parts()
                   : 1) {
    outputs_.push_back(context.output);
    writes_in_place_ = std::ranges::any_of(
        operations_, [](const Operation& operation) { return operation.schema().is_mutable(); });
    for (const Variable* variable : variables_) {
      if (variable->trained()) parameters_.push_back(variable);
      if (!variable->in_state) constants_[variable] = TensorOf(model_.declaration(*variable));
    }
    FindLastUses();
  }

  std::string kernel() const override {
    return "LibTorch, " + std::to_string(operations_.size()) +
           (operations_.size() == 1 ? " call" : " calls") +
           (program_.separable() ? "" : " on one core");
  }

  void Forward(const Pass& pass) override {
    ForEachSlice(pass, [&](Tape& tape, Range samples) {
      const c10::AutoGradMode mode(pass.training() && outputs_.back().gradient != nullptr);
      tape = {};
      Frame frame = Begin(pass, samples, tape);
      const RandomKey key = pass.dropout.Child(index_).Child(samples.begin);
      int64_t total = first_total_;
      for (size_t i = 0; i < operations_.size(); ++i) {
        const proto::Call& call = operations_[i].call();
        if (pass.only_totals && !call.feeds_total()) continue;
        operations_[i].Run(frame, key.Child(i));
        if (IsTotal(call)) TakeTotal(call, pass, total, frame.values.at(call.results(0).id()));
        total += TotalSize(call);
        for (const int id : expiring_[i]) frame.values.erase(id);
      }
      if (pass.only_totals) return;
      for (int i = 0; i < program_.outputs_size(); ++i) {
        const at::Tensor target = Rows(outputs_[i].values, program_.outputs(i), samples);
        // squeeze() takes the batch's dimension from a batch of one.
        tape.outputs.push_back(
            frame.values.at(program_.outputs(i).id()).toTensor().reshape(target.sizes()));
        target.copy_(tape.outputs.back().detach());
      }
    });
    if (pass.training() && pass.samples() == 1) UndoUndefinedStatistics(pass);
  }

  void Backward(const Pass& pass) override {
    ForEachSlice(pass, [&](Tape& tape, Range samples) { Differentiate(tape, samples); });
    workers_.Run([&](int part) {
      for (size_t i = part; i < parameters_.size(); i += workers_.parts()) {
        const at::Tensor sum = Of(pass.update, *parameters_[i]);
        bool begun = parameters_[i]->readers.end > index_ + 1;
        for (const Tape& tape : tapes_) {
          if (tape.gradients.empty()) continue;
          Deposit(tape.gradients[i], sum, std::exchange(begun, true));
        }
      }
    });
    for (Tape& tape : tapes_) tape = {};
  }

 private:
  // What autograd keeps of one slice between forward and backward.
  struct Tape {
    std::vector<at::Tensor> leaves;  // The parameters, and then the inputs that have gradients.
    std::vector<at::Tensor> outputs;
    std::vector<at::Tensor> gradients;  // By leaf. Undefined for one that has no effect.
  };

  static at::Tensor Of(const float* state, const Variable& variable) {
    return View(state + variable.range.begin, variable.dims);
  }

  static at::Tensor Rows(const float* batch, const proto::Value& type, Range samples) {
    return View(batch + samples.begin * CountOf(DimsAt(type, 1)), DimsAt(type, samples.size()));
  }

  static void Deposit(const at::Tensor& gradient, const at::Tensor& target, bool accumulate) {
    if (gradient.defined()) {
      accumulate ? target.add_(gradient) : target.copy_(gradient);
    } else if (!accumulate) {
      target.zero_();
    }
  }

  // Notes the slice's part of a total if the pass measures, and puts the total in its place.
  static void TakeTotal(const proto::Call& call, const Pass& pass, int64_t offset,
                        c10::IValue& value) {
    const at::Tensor own =
        value.isTensor() ? value.toTensor() : at::scalar_tensor(value.toScalar(), at::kLong);
    const int64_t size = TotalSize(call);
    if (own.numel() != size) throw std::runtime_error(Describe(call) + " changes its size");
    if (!pass.measured.empty()) {
      ABSL_CHECK_LE(offset + size, std::ssize(pass.measured));
      const bool is_mean = call.reduction() == proto::Call::TOTAL_OF_MEANS;
      at::from_blob(&pass.measured[offset], own.sizes(), at::kDouble)
          .add_(own.detach(), is_mean ? static_cast<double>(pass.samples()) / pass.whole_batch : 1);
    }
    if (pass.totals.empty()) return;
    ABSL_CHECK_LE(offset + size, std::ssize(pass.totals));
    const at::Tensor total =
        at::from_blob(const_cast<double*>(&pass.totals[offset]), own.sizes(), at::kDouble)
            .to(own.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
    value = value.isTensor() ? c10::IValue(total) : c10::IValue(total.item<int64_t>());
  }

  // A value that is freed early leaves its memory to the next one, while that is in the cache.
  void FindLastUses() {
    std::map<int, int> last_use;
    for (int i = 0; i < program_.calls_size(); ++i) {
      for (const proto::Value& result : program_.calls(i).results()) last_use[result.id()] = i;
      for (const int id : ValuesRead(program_.calls(i))) last_use[id] = i;
    }
    for (const proto::Value& output : program_.outputs()) last_use.erase(output.id());
    for (const auto [id, call] : last_use) expiring_[call].push_back(id);
  }

  void ForEachSlice(const Pass& pass, absl::FunctionRef<void(Tape&, Range)> work) {
    workers_.Run([&](int part) {
      if (part >= std::ssize(tapes_)) return;
      const Range samples = Range{.end = pass.samples()}.Part(part, std::ssize(tapes_));
      if (!samples.empty()) work(tapes_[part], samples);
    });
  }

  Frame Begin(const Pass& pass, Range samples, Tape& tape) const {
    Frame frame = {.batch = samples.size(), .whole_batch = pass.whole_batch};
    for (const Variable* variable : variables_) {
      const at::Tensor& tensor = frame.variables[variable->name] = Read(pass, *variable);
      if (variable->trained()) tape.leaves.push_back(tensor.requires_grad_(pass.training()));
    }
    for (int i = 0; i < program_.inputs_size(); ++i) {
      const at::Tensor input = Rows(inputs_[i].values, program_.inputs(i), samples);
      if (inputs_[i].gradient != nullptr)
        tape.leaves.push_back(input.requires_grad_(pass.training()));
      frame.values[program_.inputs(i).id()] = writes_in_place_ ? input.clone() : input;
    }
    if (program_.has_target()) frame.target = Target(pass, samples);
    return frame;
  }

  at::Tensor Read(const Pass& pass, const Variable& variable) const {
    if (!variable.in_state) return constants_.at(&variable);
    at::Tensor committed = Of(pass.state, variable);
    if (variable.kind != proto::Variable::BUFFER) return committed;
    if (!pass.training()) return committed.clone();
    at::Tensor next = Of(pass.update, variable);
    return variable.readers.begin == index_ ? next.copy_(committed) : next;
  }

  at::Tensor Target(const Pass& pass, Range samples) const {
    const proto::Value& type = program_.target();
    const int64_t wanted = CountOf(DimsAt(type, 1));
    const int64_t given = pass.targets.empty() ? 1 : std::ssize(pass.targets) / pass.samples();
    if (given != wanted) {
      throw std::runtime_error("the model's loss takes " + std::to_string(wanted) +
                               " numbers as a sample's target, but the labels have " +
                               std::to_string(given));
    }
    const at::Tensor rows = pass.targets.empty()
                                ? at::from_blob(const_cast<int32_t*>(&pass.labels[samples.begin]),
                                                DimsAt(type, samples.size()), at::kInt)
                                : Rows(pass.targets.data(), type, samples);
    return rows.to(ScalarTypeOf(type.dtype()), /*non_blocking=*/false, /*copy=*/true);
  }

  // One value has no variance, so it leaves running statistics as they were.
  void UndoUndefinedStatistics(const Pass& pass) const {
    for (const Variable* variable : variables_) {
      if (variable->kind != proto::Variable::BUFFER) continue;
      const at::Tensor next = Of(pass.update, *variable);
      if (next.isnan().any().item<bool>()) next.copy_(Of(pass.state, *variable));
    }
  }

  void Differentiate(Tape& tape, Range samples) const {
    std::vector<at::Tensor> roots;
    std::vector<at::Tensor> seeds;
    for (int i = 0; i < program_.outputs_size(); ++i) {
      if (!tape.outputs[i].requires_grad()) continue;
      roots.push_back(tape.outputs[i]);
      seeds.push_back(Rows(outputs_[i].gradient, program_.outputs(i), samples));
    }
    tape.gradients = GradientsOf(roots, tape.leaves, seeds);
    auto gradient = tape.gradients.rbegin();
    for (int i = program_.inputs_size() - 1; i >= 0; --i) {
      if (inputs_[i].gradient == nullptr) continue;
      Deposit(*gradient++, Rows(inputs_[i].gradient, program_.inputs(i), samples),
              inputs_[i].accumulate);
    }
  }

  const Model& model_;
  int index_;
  const proto::Program& program_;
  std::vector<const Variable*> variables_;
  std::vector<const Variable*> parameters_;
  std::map<const Variable*, at::Tensor> constants_;  // Those that are not in the state.
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  Workers& workers_;
  std::vector<Operation> operations_;
  std::vector<std::vector<int>> expiring_;  // By call: the values that nothing needs after it.
  bool writes_in_place_ = false;
  int64_t first_total_;  // Its place in Pass::totals.
  std::vector<Tape> tapes_;
};

}  // namespace

std::unique_ptr<Stage> MakeProgramStage(const StageContext& context) {
  return std::make_unique<ProgramStage>(context);
}

}  // namespace podring::libtorch

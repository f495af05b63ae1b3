#include <ATen/ops/scalar_tensor.h>
#include <absl/log/absl_check.h>
#include <c10/core/GradMode.h>
#include <malloc.h>

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <stdexcept>

#include "executor/engine/torch/operation.h"
#include "executor/engine/torch/tensors.h"
#include "executor/engine/torch_module.h"
#include "models/graph/batch_totals.h"
#include "models/graph/calls.h"

namespace podring::libtorch {
namespace {

// Any calls, through ATen and autograd, on views of podring's own memory.
//
// ATen runs on one thread, since its sums depend on its thread count. Unless a call mixes samples,
// cores get a fixed slice of the batch each, and the slices' gradients are added in order.
class LibTorchStage final : public Stage {
 public:
  explicit LibTorchStage(const StageContext& context)
      : model_(context.model),
        calls_(context.calls),
        variables_(context.model.VariablesOf(calls_)),
        begun_(context.begun),
        input_ids_(context.input_ids),
        output_ids_(context.output_ids),
        inputs_(context.inputs),
        outputs_(context.outputs),
        workers_(context.workers),
        expiring_(calls_.size()),
        mixes_samples_(context.whole_batch) {
    for (const int index : calls_) {
      const proto::Call& call = context.model.call(index);
      writes_in_place_ |= operations_.emplace_back(call).schema().is_mutable();
      mixes_samples_ |= call.mixes_samples() || IsTotal(call);
      total_offsets_.push_back(IsTotal(call) ? TotalsOffset(context.model, index) : 0);
    }
    for (const Variable* variable : variables_) {
      if (variable->trained()) parameters_.push_back(variable);
      if (!variable->in_state)
        constants_[variable] = TensorOf(context.model.declaration(*variable));
    }
    tapes_.resize(mixes_samples_ ? 1 : workers_.parts());
    FindLastUses();
  }

  std::string kernel() const override {
    return "LibTorch, " + std::to_string(operations_.size()) +
           (operations_.size() == 1 ? " call" : " calls") + (mixes_samples_ ? " on one core" : "");
  }

  void Forward(const Pass& pass) override {
    ForEachSlice(pass, [&](Tape& tape, Range samples) {
      const c10::AutoGradMode mode(std::ranges::any_of(outputs_, &Tensor::gradient));
      tape = {};
      Frame frame = Begin(pass, samples, tape);
      for (size_t i = 0; i < operations_.size(); ++i) {
        const proto::Call& call = operations_[i].call();
        if (pass.only_totals && !call.feeds_total()) continue;
        operations_[i].Run(frame, pass.dropout);
        if (IsTotal(call))
          TakeTotal(call, pass, total_offsets_[i], frame.values.at(call.results(0).id()));
        for (const int id : expiring_[i]) frame.values.erase(id);
      }
      for (size_t i = 0; i < outputs_.size(); ++i) {
        if (pass.only_totals && !frame.values.contains(output_ids_[i])) continue;
        const at::Tensor target = Rows(outputs_[i], output_ids_[i], outputs_[i].data, samples);
        const at::Tensor result =
            BatchFirst(frame.values.at(output_ids_[i]).toTensor(), output_ids_[i]);
        // squeeze() takes the batch's dimension from a batch of one.
        tape.outputs.push_back(result.reshape(target.sizes()));
        target.copy_(tape.outputs.back().detach());
      }
    });
    if (pass.training() && pass.samples == 1) UndoUndefinedStatistics(pass);
  }

  void Backward(const Pass& pass) override {
    ForEachSlice(pass, [&](Tape& tape, Range samples) { Differentiate(tape, samples); });
    workers_.Run([&](int part) {
      for (size_t i = part; i < parameters_.size(); i += workers_.parts()) {
        const at::Tensor sum = Of(pass.update, *parameters_[i]);
        bool begun = begun_.contains(parameters_[i]);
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

  // `batch` is the data or the gradient of the tensor that holds the value `id`.
  at::Tensor Rows(const Tensor& tensor, int id, void* batch, Range samples) const {
    c10::DimVector dims = {BatchAxis(id) ? samples.size() : 1};
    dims.append(tensor.type.dims.begin(), tensor.type.dims.end());
    return at::from_blob(static_cast<std::byte*>(batch) + samples.begin * tensor.type.bytes(), dims,
                         static_cast<at::ScalarType>(tensor.type.dtype));
  }

  // Within a strided program, a value may have its batch anywhere, or have none.
  std::optional<int> BatchAxis(int id) const {
    const auto& dims = model_.value(id).dims();
    const auto axis = std::ranges::find_if(dims, &proto::Size::per_sample) - dims.begin();
    return axis < dims.size() ? std::optional(static_cast<int>(axis)) : std::nullopt;
  }
  at::Tensor AsTraced(const at::Tensor& rows, int id) const {
    if (SampleDims(model_.value(id))) return rows;
    const std::optional<int> axis = BatchAxis(id);
    return axis ? rows.movedim(0, *axis).flatten(*axis, *axis + 1) : rows[0];
  }
  at::Tensor BatchFirst(const at::Tensor& value, int id) const {
    const int axis = BatchAxis(id).value_or(0);
    if (axis == 0) return value;
    return value.unflatten(axis, {-1, model_.value(id).dims(axis).per_sample()}).movedim(axis, 0);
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
          .add_(own.detach(), is_mean ? static_cast<double>(pass.samples) / pass.whole_batch : 1);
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
    for (int i = 0; i < std::ssize(operations_); ++i) {
      for (const proto::Value& result : operations_[i].call().results()) last_use[result.id()] = i;
      for (const int id : ValuesRead(operations_[i].call())) last_use[id] = i;
    }
    for (const int id : output_ids_) last_use.erase(id);
    for (const auto [id, call] : last_use) expiring_[call].push_back(id);
  }

  void ForEachSlice(const Pass& pass, absl::FunctionRef<void(Tape&, Range)> work) {
    workers_.Run([&](int part) {
      if (part >= std::ssize(tapes_)) return;
      const Range samples = Range{.end = pass.samples}.Part(part, std::ssize(tapes_));
      if (!samples.empty()) work(tapes_[part], samples);
    });
  }

  Frame Begin(const Pass& pass, Range samples, Tape& tape) const {
    Frame frame = {
        .batch = samples.size(), .first_sample = samples.begin, .whole_batch = pass.whole_batch};
    for (const Variable* variable : variables_) {
      const at::Tensor& tensor = frame.variables[variable->name] = Read(pass, *variable);
      if (variable->trained()) tape.leaves.push_back(tensor.requires_grad_(pass.training()));
    }
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const at::Tensor input = Rows(inputs_[i], input_ids_[i], inputs_[i].data, samples);
      if (inputs_[i].gradient != nullptr) tape.leaves.push_back(input.requires_grad_());
      frame.values[input_ids_[i]] =
          AsTraced(writes_in_place_ ? input.clone() : input, input_ids_[i]);
    }
    return frame;
  }

  at::Tensor Read(const Pass& pass, const Variable& variable) const {
    if (!variable.in_state) return constants_.at(&variable);
    at::Tensor committed = Of(pass.state, variable);
    if (variable.kind != proto::Variable::BUFFER) return committed;
    if (!pass.training()) return committed.clone();
    at::Tensor next = Of(pass.update, variable);
    return std::ranges::binary_search(calls_, variable.first_reader) ? next.copy_(committed) : next;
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
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (outputs_[i].gradient == nullptr || !tape.outputs[i].requires_grad()) continue;
      roots.push_back(tape.outputs[i]);
      seeds.push_back(Rows(outputs_[i], output_ids_[i], outputs_[i].gradient, samples));
    }
    tape.gradients = GradientsOf(roots, tape.leaves, seeds);
    auto gradient = tape.gradients.rbegin();
    for (size_t i = inputs_.size(); i-- > 0;) {
      const Tensor& input = inputs_[i];
      if (input.gradient == nullptr) continue;
      Deposit(*gradient++, Rows(input, input_ids_[i], input.gradient, samples), input.accumulate);
    }
  }

  const Model& model_;
  std::vector<int> calls_;
  std::vector<const Variable*> variables_;
  std::vector<const Variable*> parameters_;
  std::set<const Variable*> begun_;
  std::map<const Variable*, at::Tensor> constants_;  // Those that are not in the state.
  std::vector<int> input_ids_;
  std::vector<int> output_ids_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  Workers& workers_;
  std::vector<Operation> operations_;
  std::vector<std::vector<int>> expiring_;  // By call: the values that nothing needs after it.
  bool writes_in_place_ = false;
  bool mixes_samples_;
  std::vector<int64_t> total_offsets_;  // By call: its place in Pass::totals.
  std::vector<Tape> tapes_;
};

}  // namespace
}  // namespace podring::libtorch

podring::Stage* PodringNewLibTorchStage(const podring::StageContext& context) {
  // Each step frees the tensors that the next allocates. Pages that went back to the system in
  // between would have to be faulted in again.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
  return new podring::libtorch::LibTorchStage(context);
}

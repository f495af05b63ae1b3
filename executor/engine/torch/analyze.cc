#include "executor/engine/torch/analyze.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <stdexcept>

#include "executor/engine/torch/operation.h"
#include "executor/engine/torch/tensors.h"
#include "models/graph/calls.h"
#include "models/graph/lookups.h"

namespace podring::libtorch {
namespace {

void SetSparseGradient(proto::Call& call, bool sparse) {
  if (!BaseName(call).starts_with("embedding")) return;
  for (proto::Argument& argument : *call.mutable_arguments()) {
    if (argument.name() == "sparse") argument.set_flag(sparse);
  }
}

// Runs a function on all the probe batches side by side.
class AnalysisRun {
 public:
  AnalysisRun(const proto::Trace& trace, bool with_gradients) {
    analysis_.inputs.assign(trace.inputs().begin(), trace.inputs().end());
    analysis_.labels.assign(trace.labels().begin(), trace.labels().end());
    for (size_t i = 0; i < frames_.size(); ++i) {
      Frame& frame = frames_[i];
      frame.batch = kProbeBatches[i];
      for (const proto::Value& input : trace.inputs())
        frame.values[input.id()] = Noise(input, frame.batch);
      for (const proto::Value& label : trace.labels()) {
        frame.values[label.id()] = Noise(label, frame.batch).zero_();
      }
      for (const proto::Variable& variable : trace.variables()) {
        const bool trained = variable.kind() == proto::Variable::TRAINED;
        frame.variables[variable.name()] =
            TensorOf(variable).requires_grad_(with_gradients && trained && i == 0);
      }
    }
    for (const auto& [id, given] : frames_[0].values)
      analysis_.storage[id] = StorageOf(given.toTensor());
    for (const auto& [name, tensor] : frames_[0].variables) {
      analysis_.variable_storage.insert(StorageOf(tensor));
      variable_names_[StorageOf(tensor)] = name;
    }
  }

  TraceAnalysis Run(const proto::Trace::Function& function, bool training) && {
    for (const proto::Call& call : function.calls()) Add(call);
    // Only now, since a write in place can give an earlier value a gradient.
    for (proto::Call& call : analysis_.calls) {
      for (proto::Value& result : *call.mutable_results()) {
        const at::Tensor tensor = TensorAt(result.id());
        result.set_requires_grad(tensor.defined() && tensor.requires_grad());
      }
    }
    analysis_.outputs.assign(function.outputs().begin(), function.outputs().end());
    std::set<int> results = analysis_.output_ids();
    if (function.has_loss()) results.insert(*(analysis_.loss = function.loss()));
    for (const int id : results) {
      if (!TensorAt(id).defined() || sizes_.contains(id))
        throw std::runtime_error("it returns no tensor");
      analysis_.irregular.erase(id);
    }
    if (training && !results.empty())
      Differentiate(TensorAt(analysis_.loss.value_or(FirstOutput(function))));
    return std::move(analysis_);
  }

 private:
  // The one that a built-in loss takes.
  static int FirstOutput(const proto::Trace::Function& function) {
    const auto& outputs = function.outputs();
    const auto logits = std::ranges::find(outputs, "logits", &proto::Value::name);
    return outputs.empty() ? 0 : (logits == outputs.end() ? outputs[0] : *logits).id();
  }

  // Undefined if the value is no tensor.
  at::Tensor TensorAt(int id) const {
    const auto found = frames_[0].values.find(id);
    return found != frames_[0].values.end() && found->second.isTensor() ? found->second.toTensor()
                                                                        : at::Tensor();
  }

  int StorageOf(const at::Tensor& tensor) {
    // Held, so that no other storage takes its address.
    const auto entry = std::pair(static_cast<int>(storages_.size()), tensor.storage());
    return storages_.emplace(tensor.storage().unsafeGetStorageImpl(), entry).first->second.first;
  }

  void Add(proto::Call call) {
    bool irregular = false;
    ForEachArgument(&call, [&](proto::Argument& argument) {
      if (!argument.has_value()) return;
      if (!frames_[0].values.contains(argument.value())) {
        throw std::runtime_error(Describe(call) + " reads a value that nothing computes");
      }
      // It would see the strides of a copy, if its input came from another stage.
      if (BaseName(call).starts_with("as_strided") && !analysis_.IsGiven(argument.value()))
        analysis_.irregular.insert(argument.value());
      irregular = irregular || analysis_.irregular.contains(argument.value());
      if (sizes_.contains(argument.value()))
        *argument.mutable_integer() = sizes_.at(argument.value());
    });

    // Here a table's gradient need not take the table's size. The engine makes its own choice.
    SetSparseGradient(call, LookupOf(call).has_value());
    call.clear_random();  // Of an earlier analysis. With it, masks would not come from the
                          // generator.
    const Operation operation(call);
    const at::Generator& generator = at::detail::getDefaultCPUGenerator();
    const at::Tensor state_before = generator.get_state();
    for (Frame& frame : frames_) operation.Run(frame, RandomKey(0, RandomUse::kDropout));
    call.set_random(!generator.get_state().equal(state_before));

    const std::vector<c10::IValue> arguments = operation.Arguments(frames_[0]);
    irregular = irregular || ShapeDependsOnValues(operation, arguments);
    if (!irregular && FoldSize(call, arguments)) return;
    if (operation.schema().returns().empty()) call.clear_results();
    for (proto::Value& result : *call.mutable_results()) {
      if (!FillInType(result) || irregular) analysis_.irregular.insert(result.id());
    }
    analysis_.writes.push_back(StoragesWritten(operation, arguments));
    SetSparseGradient(call, false);
    analysis_.calls.push_back(std::move(call));
  }

  static bool ShapeDependsOnValues(const Operation& operation,
                                   const std::vector<c10::IValue>& arguments) {
    const std::string_view name = BaseName(operation.call());
    if (name == "one_hot") return arguments[1].toInt() < 0;
    if (name != "index") return operation.has_dynamic_shape();
    return std::ranges::any_of(arguments[1].toListRef(), [](const c10::IValue& index) {
      return index.isTensor() && index.toTensor().element_size() == 1;  // A mask.
    });
  }

  // Whether the call only computes a size, which its readers can then hold.
  bool FoldSize(const proto::Call& call, const std::vector<c10::IValue>& arguments) {
    const std::string_view name = BaseName(call);
    const bool measures = name.ends_with("size") || name.ends_with("numel");
    if (call.results_size() != 1 ||
        (!measures && std::ranges::any_of(Unpacked(arguments), &c10::IValue::isTensor)))
      return false;
    std::array<int64_t, kProbeBatches.size()> values = {};
    for (size_t i = 0; i < frames_.size(); ++i) {
      const auto value = frames_[i].values.find(call.results(0).id());
      if (value == frames_[i].values.end() || !value->second.isInt()) return false;
      values[i] = value->second.toInt();
    }
    // Rounding can look linear on small batches, as min(batch, 8) does.
    const bool linear = measures || name == "add" || name == "sub" || name == "mul" ||
                        name == "neg" || DividesEvenly(call);
    const std::optional<proto::Size> size = FitSize(values);
    if (size && linear) sizes_[call.results(0).id()] = *size;
    return size && linear;
  }

  static bool DividesEvenly(const proto::Call& call) {
    if (BaseName(call) != "floordiv") return false;
    const proto::Size& divisor = call.arguments(1).integer();
    const proto::Size& dividend = call.arguments(0).integer();
    if (divisor.per_sample() != 0) return divisor.fixed() == 0 && dividend.fixed() == 0;
    return divisor.fixed() != 0 && dividend.per_sample() % divisor.fixed() == 0;
  }

  // False unless it is a tensor whose dims follow from the batch size, or nothing at all.
  bool FillInType(proto::Value& result) {
    std::array<at::Tensor, kProbeBatches.size()> tensors;
    for (size_t i = 0; i < frames_.size(); ++i) {
      const c10::IValue& value = frames_[i].values.at(result.id());
      if (!value.isTensor() || !value.toTensor().defined()) return !value.isScalar();
      tensors[i] = value.toTensor();
      if (tensors[i].dim() != tensors[0].dim()) return false;
    }
    result.set_dtype(NameOf(static_cast<DType>(tensors[0].scalar_type())));
    if (tensors[0].has_storage()) analysis_.storage[result.id()] = StorageOf(tensors[0]);
    result.clear_dims();
    for (int64_t axis = 0; axis < tensors[0].dim(); ++axis) {
      std::array<int64_t, kProbeBatches.size()> sizes = {};
      std::ranges::transform(tensors, sizes.begin(),
                             [&](const at::Tensor& tensor) { return tensor.size(axis); });
      const std::optional<proto::Size> size = FitSize(sizes);
      if (!size) {
        result.clear_dims();
        return false;
      }
      *result.add_dims() = *size;
    }
    return true;
  }

  std::set<int> StoragesWritten(const Operation& operation,
                                const std::vector<c10::IValue>& arguments) {
    const proto::Call& call = operation.call();
    // The schemas of the norms do not admit to it.
    const bool measures =
        ArgumentOf(call, "training").flag() || ArgumentOf(call, "use_input_stats").flag();
    std::set<int> written;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const c10::Argument& declared = operation.schema().arguments()[i];
      const bool admitted = declared.alias_info() != nullptr && declared.alias_info()->isWrite();
      if (!admitted && !(measures && declared.name().starts_with("running_"))) continue;
      for (const c10::IValue& item : Unpacked(arguments[i])) {
        if (!item.isTensor() || !item.toTensor().has_storage()) continue;
        const int storage = *written.insert(StorageOf(item.toTensor())).first;
        if (variable_names_.contains(storage))
          analysis_.written_variables.insert(variable_names_.at(storage));
      }
    }
    return written;
  }

  void Differentiate(const at::Tensor& root) {
    if (!root.requires_grad()) return;
    std::vector<std::string> names;
    std::vector<at::Tensor> leaves;
    for (const auto& [name, tensor] : frames_[0].variables) {
      names.push_back(name);
      leaves.push_back(tensor);
    }
    const std::vector<at::Tensor> gradients = GradientsOf({root}, leaves, {at::ones_like(root)});
    for (size_t i = 0; i < names.size(); ++i) {
      if (gradients[i].defined()) analysis_.differentiated_variables.insert(names[i]);
    }
  }

  std::array<Frame, kProbeBatches.size()> frames_;
  std::map<const c10::StorageImpl*, std::pair<int, c10::Storage>> storages_;
  std::map<int, std::string> variable_names_;  // By storage.
  std::map<int, proto::Size> sizes_;           // The values that were folded.
  TraceAnalysis analysis_;
};

}  // namespace

std::optional<proto::Size> FitSize(std::span<const int64_t, kProbeBatches.size()> values) {
  static_assert(kProbeBatches[1] - kProbeBatches[0] == 1);
  proto::Size size;
  size.set_per_sample(values[1] - values[0]);
  size.set_fixed(values[0] - size.per_sample() * kProbeBatches[0]);
  return SizeAt(size, kProbeBatches[2]) == values[2] ? std::optional(size) : std::nullopt;
}

at::Tensor Noise(const proto::Value& type, int64_t batch) {
  const at::ScalarType scalar_type = ScalarTypeOf(type.dtype());
  const at::Tensor reals = at::rand(DimsAt(type, batch));
  return (at::isFloatingType(scalar_type) ? reals : reals.ge(0.5)).to(scalar_type);
}

TraceAnalysis Analyze(const proto::Trace& trace, const proto::Trace::Function& function,
                      bool training) {
  return AnalysisRun(trace, training || function.has_loss()).Run(function, training);
}

}  // namespace podring::libtorch

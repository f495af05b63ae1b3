// Imports TorchScript by running it, which settles its branches, loops and Python-like types.

#include <ATen/record_function.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>
#include <stdexcept>

#include "common/text/quoted.h"
#include "executor/engine/torch/analyze.h"
#include "executor/engine/torch/operation.h"
#include "executor/engine/torch/script_inputs.h"
#include "models/graph/calls.h"

namespace podring::libtorch {
namespace {

using Function = proto::Trace::Function;

// Protobuf's MessageDifferencer does not compile under GCC's undefined-behaviour sanitizer.
bool AreEqual(const Function& one, const Function& other) {
  return one.SerializeAsString() == other.SerializeAsString();
}

constexpr const char* kVaries =
    "what it does depends on a tensor's values or on the batch size; use torch.where in place of "
    "the `if`";

class ScriptVariables {
 public:
  ScriptVariables(const torch::jit::Module& module, proto::Trace& trace) : trace_(trace) {
    for (const auto& [name, tensor] : module.named_parameters()) AddSaved(name, tensor);
    for (const auto& [name, tensor] : module.named_buffers()) AddSaved(name, tensor);
  }

  // A tensor that is not the module's is a constant, known by its values.
  const proto::Variable& Find(const at::Tensor& tensor) {
    if (const auto found = saved_.find(tensor.unsafeGetTensorImpl()); found != saved_.end())
      return *found->second;
    proto::Variable constant = Declare(tensor);
    proto::Variable*& known = constants_[constant.SerializeAsString()];
    if (known == nullptr) {
      known = &(*trace_.add_variables() = std::move(constant));
      known->set_name("constant " + std::to_string(trace_.variables_size()));
      known->set_unsaved(true);
    }
    return *known;
  }

 private:
  static proto::Variable Declare(const at::Tensor& tensor) {
    proto::Variable variable;
    variable.set_kind(proto::Variable::FIXED);
    variable.set_dtype(NameOf(static_cast<DType>(tensor.scalar_type())));
    for (const int64_t dim : tensor.sizes()) variable.add_dims(dim);
    const at::Tensor plain = tensor.detach().contiguous();
    variable.set_data(plain.const_data_ptr(), plain.nbytes());
    return variable;
  }

  void AddSaved(const std::string& name, const at::Tensor& tensor) {
    proto::Variable*& variable = saved_[tensor.unsafeGetTensorImpl()];
    if (variable != nullptr) return variable->add_aliases(name);
    variable = &(*trace_.add_variables() = Declare(tensor));
    variable->set_name(name);
    if (tensor.requires_grad()) variable->set_kind(proto::Variable::TRAINED);
  }

  proto::Trace& trace_;
  std::map<const c10::TensorImpl*, proto::Variable*> saved_;
  std::map<std::string, proto::Variable*> constants_;
};

// Lists the outermost ATen calls that this thread makes while it exists.
class Observer {
 public:
  struct Event {
    std::string op;
    std::vector<c10::IValue> arguments;
    std::vector<c10::IValue> results;
    bool no_grad = false;
  };

  Observer()
      : handle_(at::addThreadLocalCallback(at::RecordFunctionCallback(Enter, Leave)
                                               .needsInputs(true)
                                               .needsOutputs(true)
                                               .scopes({at::RecordScope::FUNCTION}))) {
    current = this;
  }
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  ~Observer() { at::removeCallback(handle_); }

  std::vector<Event> TakeEvents() { return std::move(events_); }

 private:
  // A call from the interpreter shows its whole stack.
  static c10::ArrayRef<c10::IValue> Top(c10::ArrayRef<c10::IValue> stack, size_t count) {
    return stack.slice(stack.size() - std::min(count, stack.size()));
  }

  static std::unique_ptr<at::ObserverContext> Enter(const at::RecordFunction& function) {
    const std::optional<c10::OperatorName> name = function.operator_name();
    if (!name || current->depth_++ > 0) return nullptr;
    const std::string overload = name->overload_name.empty() ? "" : "." + name->overload_name;
    Event& event = current->events_.emplace_back(name->name + overload);
    event.arguments = Top(function.inputs(), function.num_inputs()).vec();
    event.no_grad = !c10::GradMode::is_enabled();
    // The script may change its lists later.
    for (c10::IValue& argument : event.arguments) {
      if (argument.isList()) argument = argument.toList().copy();
    }
    return nullptr;
  }

  static void Leave(const at::RecordFunction& function, at::ObserverContext* /*context*/) {
    if (!function.operator_name() || --current->depth_ > 0) return;
    current->events_.back().results = Unpacked(Top(function.outputs(), function.num_outputs()));
  }

  static inline thread_local Observer* current = nullptr;
  at::CallbackHandle handle_;
  int depth_ = 0;
  std::vector<Event> events_;
};

// One run of a module, as calls.
class Recording {
 public:
  Recording(torch::jit::Module& module, const std::vector<c10::IValue>& inputs,
            ScriptVariables& variables)
      : variables_(variables) {
    for (const c10::IValue& input : inputs) {
      ids_[input.toTensor().unsafeGetTensorImpl()] = ++last_id_;
      varying_.insert(last_id_);
    }
    c10::IValue output;
    {
      Observer observer;
      output = module.forward(inputs);
      events_ = observer.TakeEvents();
    }
    for (const Observer::Event& event : events_) Add(event);
    std::set<int> results;
    for (const auto& [name, tensor] : TensorsIn(output)) {
      const auto id = ids_.find(tensor.unsafeGetTensorImpl());
      if (id == ids_.end())
        throw std::runtime_error(
            "forward returns a parameter or a constant; compute it from the input");
      results.insert(id->second);
      if (tensor.dim() == 0) {
        function_.set_loss(id->second);
        continue;
      }
      function_.add_outputs()->set_id(id->second);
      function_.mutable_outputs()->rbegin()->set_name(name);
    }
    DropArithmeticOnSizes(results);
  }

  Function Take() && { return std::move(function_); }

 private:
  void Add(const Observer::Event& event) {
    // torch.tensor() fills an empty tensor behind ATen's back, which makes that a constant.
    if (event.op == "aten::empty.memory_format" && event.results.at(0).toTensor()._version() == 0)
      return;
    proto::Call call;
    call.set_op(event.op);
    call.set_no_grad(event.no_grad);
    bool varies = BaseName(call).starts_with("rand") || BaseName(call).starts_with("empty");
    for (const c10::IValue& argument : event.arguments)
      *call.add_arguments() = Refer(argument, varies);
    if (std::ranges::none_of(event.results, &c10::IValue::isTensor)) {
      // The script has taken a number, and what it does with that cannot be seen.
      static const std::set<std::string_view> readers = {"item", "_local_scalar_dense",
                                                         "is_nonzero", "equal", "allclose"};
      if (varies && readers.contains(BaseName(call))) throw std::runtime_error(kVaries);
      if (!event.results.empty()) return;
    }
    for (const c10::IValue& result : event.results) {
      call.add_results()->set_id(++last_id_);
      if (result.isTensor()) ids_[result.toTensor().unsafeGetTensorImpl()] = last_id_;
      if (varies) varying_.insert(last_id_);
      if (!varies && result.isTensor() && result.toTensor().dim() == 0 &&
          !result.toTensor().is_view()) {
        sizes_.insert(last_id_);
      }
    }
    *function_.add_calls() = std::move(call);
  }

  // torch.jit.trace does it on tensors, which hold the batch size and end as plain integers.
  void DropArithmeticOnSizes(std::set<int> read) {
    auto& calls = *function_.mutable_calls();
    for (int index = calls.size() - 1; index >= 0; --index) {
      const proto::Call& call = calls[index];
      const bool idle = call.results_size() == 1 && !read.contains(call.results(0).id()) &&
                        sizes_.contains(call.results(0).id());
      if (idle) {
        calls.DeleteSubrange(index, 1);
        continue;
      }
      for (const int id : ValuesRead(call)) read.insert(id);
    }
  }

  // Sets `varies` if the value may differ between steps of the same batch size.
  proto::Argument Refer(const c10::IValue& value, bool& varies) {
    proto::Argument argument;
    if (value.isList()) {
      auto& items = *argument.mutable_list()->mutable_items();
      for (const c10::IValue& item : value.toListRef()) *items.Add() = Refer(item, varies);
      return argument;
    }
    if (!value.isTensor()) return ToArgument(value);
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return argument;
    if (const auto found = ids_.find(tensor.unsafeGetTensorImpl()); found != ids_.end()) {
      argument.set_value(found->second);
      varies = varies || varying_.contains(found->second);
    } else if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
      return ToArgument(tensor.item());
    } else {
      const proto::Variable& variable = variables_.Find(tensor);
      argument.set_variable(variable.name());
      varies = varies || !variable.unsaved();
    }
    return argument;
  }

  ScriptVariables& variables_;
  std::vector<Observer::Event> events_;  // They keep each tensor's address its own.
  std::map<const c10::TensorImpl*, int> ids_;
  std::set<int> varying_;
  std::set<int> sizes_;  // Single numbers that follow from shapes and constants alone.
  int last_id_ = -1;
  Function function_;
};

// Runs on each probe batch, and finds how the integers among the arguments follow from its size.
Function Record(torch::jit::Module& module, const proto::Trace& trace, ScriptVariables& variables) {
  std::array<Function, kProbeBatches.size()> runs;
  std::array<std::vector<proto::Size*>, kProbeBatches.size()> integers;
  for (size_t i = 0; i < runs.size(); ++i) {
    std::vector<c10::IValue> inputs;
    for (const proto::Value& input : trace.inputs())
      inputs.emplace_back(Noise(input, kProbeBatches[i]));
    runs[i] = Recording(module, inputs, variables).Take();
    for (proto::Call& call : *runs[i].mutable_calls()) {
      ForEachArgument(&call, [&](proto::Argument& argument) {
        if (argument.has_integer()) integers[i].push_back(argument.mutable_integer());
      });
    }
    if (integers[i].size() != integers[0].size()) throw std::runtime_error(kVaries);
  }
  for (size_t place = 0; place < integers[0].size(); ++place) {
    std::array<int64_t, kProbeBatches.size()> values = {};
    for (size_t i = 0; i < runs.size(); ++i) values[i] = integers[i][place]->fixed();
    const std::optional<proto::Size> size = FitSize(values);
    if (!size) throw std::runtime_error(kVaries);
    for (const auto& of_run : integers) *of_run[place] = *size;
  }
  for (const Function& run : runs) {
    if (!AreEqual(run, runs[0])) throw std::runtime_error(kVaries);
  }
  return std::move(runs[0]);
}

// The buffers and numbers that a script could assign to. A recording would miss that.
std::map<std::string, c10::IValue> AssignableState(const torch::jit::Module& module) {
  std::map<std::string, c10::IValue> state;
  for (const auto& [name, tensor] : module.named_buffers()) state[name] = tensor;
  for (const auto& [name, value] : module.named_attributes()) {
    const bool is_mode = name == "training" || name.ends_with(".training");
    if (!is_mode && (value.isInt() || value.isDouble() || value.isBool())) state[name] = value;
  }
  return state;
}

void RefuseAssignments(const std::map<std::string, c10::IValue>& before,
                       const torch::jit::Module& module) {
  for (const auto& [name, value] : AssignableState(module)) {
    const auto old = before.find(name);
    const bool kept = old != before.end() && (old->second.isSameIdentity(value) ||
                                              (!value.isTensor() && old->second == value));
    if (kept) continue;
    throw std::runtime_error("its forward assigns to " + Quoted(name) +
                             "; keep that in a float32 buffer, and change it in place with copy_");
  }
}

torch::jit::Module LoadScript(std::string_view file) try {
  std::istringstream stream{std::string(file)};
  return torch::jit::load(stream, c10::kCPU);
} catch (const std::exception& error) {
  throw std::runtime_error("LibTorch cannot load it (" + OneLine(error) + "); pass the model.py");
}

}  // namespace

proto::Trace RecordScript(std::string_view file, const proto::Catalog& catalog) try {
  const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
  torch::jit::Module module = LoadScript(file);
  if (module.parameters().size() == 0) {
    throw std::runtime_error("it has no parameters; save it without torch.jit.freeze");
  }
  proto::Trace trace;
  trace.set_format_version(kTraceVersion);
  ScriptVariables variables(module, trace);
  module.train();
  const std::map<std::string, c10::IValue> state = AssignableState(module);
  FindInputs(module, catalog, trace);
  RefuseAssignments(state, module);
  for (const auto& [name, part] : module.named_modules()) {
    if (part.type()->name()->name() != "SyncBatchNorm") continue;
    trace.mutable_recipe()->set_sync_batch_norm(name.empty() ? "SyncBatchNorm" : name);
  }
  *trace.mutable_training() = Record(module, trace, variables);
  module.eval();
  // What torch.jit.trace made has only the mode that it was traced in.
  Function evaluation = Record(module, trace, variables);
  if (!AreEqual(evaluation, trace.training())) *trace.mutable_evaluation() = std::move(evaluation);
  return trace;
} catch (const std::exception& error) {
  throw std::runtime_error(OneLine(error));
}

}  // namespace podring::libtorch

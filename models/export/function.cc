#include "models/export/function.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <map>
#include <memory>

#include "models/export/call.h"
#include "models/graph/calls.h"
#include "models/graph/lookups.h"

namespace podring::onnx {
namespace {

const Operation* FindOperation(std::string_view name) {
  static const auto by_name = [] {
    std::map<std::string_view, const Operation*> by_name;
    for (const Operations table :
         {CreationOps(), ElementwiseOps(), IndexingOps(), NormalizationOps(), ProductOps(),
          RecurrentOps(), ReductionOps(), ShapeOps(), WindowOps()}) {
      for (const Operation& row : table) {
        for (const std::string_view one : absl::StrSplit(row.names, ' ')) by_name[one] = &row;
      }
    }
    return by_name;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

// ONNX values never change, so a write in place makes a new one for the tensor that was written.
// Other views of the same memory keep their old values, and must not be read again.
class Translation {
 public:
  explicit Translation(Builder& builder) : builder_(builder) {}

  Tensors Run(const proto::Function& function, const std::map<int, Tensor>& inputs) {
    for (const auto& [id, input] : inputs) views_[id] = NewView(input);
    Tensors outputs;
    try {
      for (const proto::Call& call : function.calls()) Add(call);
      for (const proto::Value& output : function.outputs()) outputs.push_back(Read(output.id()));
    } catch (const Refusal& refusal) {
      if (blamed_ == nullptr) throw;
      throw Refusal(absl::StrCat(Describe(*blamed_), " has no ONNX form here: ", refusal.what()));
    }
    return outputs;
  }

 private:
  struct Memory {
    bool of_variable = false;
    const proto::Call* last_write = nullptr;
  };
  struct View {
    Tensor tensor;  // Without a name for a result that its operation left out.
    std::shared_ptr<Memory> memory;
    const proto::Call* seen_write = nullptr;
    const proto::Call* maker = nullptr;
  };

  std::shared_ptr<View> NewView(const Tensor& tensor, std::shared_ptr<Memory> memory = {}) const {
    if (memory == nullptr) memory = std::make_shared<Memory>();
    return std::make_shared<View>(tensor, memory, memory->last_write, blamed_);
  }

  Tensor Read(int id) {
    const View& view = *views_.at(id);
    if (view.tensor.name.empty()) {
      blamed_ = view.maker;
      throw Refusal("a result other than its first is used");
    }
    if (view.seen_write != view.memory->last_write) {
      blamed_ = view.memory->last_write;
      throw Refusal("it writes in place to a tensor that is then read through another view");
    }
    return view.tensor;
  }

  Tensor Read(const proto::Argument& argument) {
    if (argument.has_variable()) return builder_.Variable(argument.variable());
    Require(argument.has_value() && views_.contains(argument.value()),
            "it needs something other than the model's input");
    return Read(argument.value());
  }

  std::shared_ptr<View> FirstArgumentOf(const proto::Call& call) {
    Require(!call.arguments().empty(), "it has no input");
    const proto::Argument& first = call.arguments(0);
    if (first.has_value()) return views_.at(first.value());
    return NewView(Read(first), std::make_shared<Memory>(/*of_variable=*/true));
  }

  Tensors Translate(const proto::Call& call, std::string_view name, const Operation& operation) {
    const auto lookup = [this](const proto::Argument& argument) { return Read(argument); };
    const Call arguments(call, name, operation.detail, lookup, builder_);
    Require(!arguments.Has("out"), "it writes to an `out` argument");
    const auto* one = std::get_if<Operation::One>(&operation.translate);
    Tensors results = one ? Tensors{(*one)(builder_, arguments)}
                          : std::get<Operation::Several>(operation.translate)(builder_, arguments);
    results.resize(call.results_size());
    for (int i = 0; i < call.results_size(); ++i) {
      if (results[i].name.empty()) continue;
      results[i] = builder_.Cast(results[i], DtypeNamed(call.results(i).dtype()));
      results[i].dims = DimsOf(call.results(i));
    }
    return results;
  }

  void Add(const proto::Call& call) {
    blamed_ = &call;
    builder_.set_scope(call.module());
    std::string_view name = BaseName(call);
    const bool in_place = FindOperation(name) == nullptr && absl::ConsumeSuffix(&name, "_");
    const Operation* operation = FindOperation(name);
    Require((call.op().starts_with("aten::") || IsOwnOperation(call.op())) && operation != nullptr,
            "podring does not translate this operation");
    const Tensors results = Translate(call, name, *operation);
    const bool views = operation->result == Operation::Result::kView;
    const std::shared_ptr<View> self = in_place || views ? FirstArgumentOf(call) : nullptr;
    if (in_place) {
      self->tensor = results.at(0);
      views_[call.results(0).id()] = self;
      if (views) return;  // Such as unsqueeze_, which changes no values.
      Require(!self->memory->of_variable, "it changes a parameter or buffer during evaluation");
      self->seen_write = self->memory->last_write = &call;
      return;
    }
    for (int i = 0; i < call.results_size(); ++i) {
      const bool shares = views && results[i].dtype == self->tensor.dtype;
      views_[call.results(i).id()] = NewView(results[i], shares ? self->memory : nullptr);
    }
  }

  Builder& builder_;
  std::map<int, std::shared_ptr<View>> views_;  // By value. An in-place call returns its input's.
  const proto::Call* blamed_ = nullptr;
};

}  // namespace

Tensors AddFunction(Builder& builder, const proto::Function& function,
                    const std::map<int, Tensor>& inputs) {
  return Translation(builder).Run(function, inputs);
}

}  // namespace podring::onnx

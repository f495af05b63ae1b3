#include "executor/engine/strided/lowering/lowering.h"

#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

#include "executor/engine/invariants.h"
#include "executor/engine/strided/lowering/rule.h"

namespace podring::strided {
namespace {

const Rule& RuleFor(const proto::Call& call) {
  static const auto rules = [] {
    std::map<std::string_view, const Rule*> by_name;
    for (const auto family : {ShapeRules(), ElementwiseRules(), ReductionRules(), LayerRules(),
                              WindowRules(), ResamplingRules()}) {
      for (const Rule& rule : family) {
        for (const std::string_view name : absl::StrSplit(rule.names, ' ')) by_name[name] = &rule;
      }
    }
    return by_name;
  }();
  auto found = rules.find(BaseName(call));
  if (found == rules.end()) found = rules.find(absl::StripSuffix(BaseName(call), "_"));
  Require(found != rules.end() && !call.op().starts_with("python::"));
  return *found->second;
}

bool WritesInPlace(const proto::Call& call) {
  return BaseName(call).ends_with('_') && !BaseName(call).ends_with("__");
}

// Whether its results are new tensors whose dims do not depend on the data.
bool IsPlainFunction(const proto::Call& call) {
  static const std::set<std::string_view> names = absl::StrSplit(
      "adaptive_max_pool1d add all amax amin any argmax argmin clamp clamp_max clamp_min conv2d "
      "conv_transpose1d cos cumsum div elu embedding eq erf flip gather ge group_norm gru_cell gt "
      "index_select le linalg_vector_norm logsumexp lstm_cell lt masked_fill max max_pool1d "
      "maximum mean min minimum mish mul ne pad pow prelu roll selu sin softplus sub sum tril triu",
      ' ');
  return names.contains(BaseName(call));
}

class Lowering {
 public:
  Lowering(const Model& model, LoweringOptions options) : model_(model), builder_(options) {}

  Program Run(std::span<const int> calls, std::span<const int> outputs) && {
    for (const int index : calls) {
      if (model_.call(index).invariant()) continue;
      if (!model_.call(index).joined()) owners_.clear();
      TranslateOrDelegate(index);
    }
    for (const int id : outputs) Export(id);
    return std::move(builder_.program());
  }

 private:
  // Whose memory a value would be in PyTorch, or kVariable.
  static constexpr int64_t kVariable = int64_t{1} << 32;

  // A call that cannot be cut off from its neighbours would take them all to LibTorch with it.
  void TranslateOrDelegate(int index) {
    const proto::Call& call = model_.call(index);
    try {
      return Translate(index);
    } catch (const Unsupported&) {
      Require(!model_.StandsAlone(index) && call.reduction() == proto::Call::LOCAL &&
              IsPlainFunction(call));
    }
    LibTorchCalls calls = {.calls = {index}};
    for (const int id : ValuesRead(call)) {
      if (std::ranges::count(calls.inputs, id, &std::pair<int, View>::first) > 0) continue;
      calls.inputs.emplace_back(id, Pinned(id));
    }
    for (const proto::Value& result : call.results()) {
      calls.outputs.emplace_back(result.id(), Declare(result, {.pinned = true}));
      Require(calls.outputs.back().second.HasBatch());
    }
    builder_.set_layer(call.module());
    Delegate(std::move(calls));
  }

  // A value in its own dtype, as LibTorch reads it.
  View Pinned(int id) {
    const proto::Value& value = model_.value(id);
    const View floats = Read(ValueArg("", id));
    if (stored_.contains(id) && value.dtype() != kFloat32) return stored_.at(id);
    const DType dtype = ParseDType(value.dtype());
    Require(dtype == DType::kFloat32 || dtype == DType::kBool || dtype == DType::kInt64);
    View copy = builder_.AddBuffer({.pinned = dtype == DType::kFloat32}, ExtentsOf(value));
    builder_.Copy(floats, copy);
    if (dtype == DType::kFloat32) return copy;
    const View converted = Declare(value, {.pinned = true});
    builder_.Emit(MakeConversion(copy, DType::kFloat32, converted, dtype));
    return converted;
  }

  void Delegate(LibTorchCalls calls) {
    for (const Variable* variable : model_.VariablesOf(calls.calls)) {
      Require(variable->kind != proto::Variable::BUFFER || !model_.training());
      if (variable->trained()) calls.parameters.push_back(Stored(*variable));
    }
    const std::vector outputs = calls.outputs;
    builder_.Emit(MakeLibTorchCalls(std::move(calls)));
    for (const auto& [id, view] : outputs) {
      values_[id] =
          AsFloats(stored_[id] = model_.value(id).requires_grad() ? view : Detached(view));
    }
  }

  void Translate(int index) {
    const proto::Call& call = model_.call(index);
    const Rule& rule = RuleFor(call);
    Require(call.reduction() == proto::Call::LOCAL && !call.results().empty() &&
            !call.arguments().empty() && ArgumentOf(call, "out").name().empty());
    const auto read = [&](const proto::Argument& argument) {
      const View view = Read(argument);
      builder_.set_layer(call.module());
      return view;
    };
    const Views results = rule.lower(builder_, Call(model_, call, read));
    Require(std::ssize(results) == call.results_size());
    if (WritesInPlace(call)) CheckWriteIsUnseen(index);
    for (int i = 0; i < call.results_size(); ++i) {
      const proto::Value& result = call.results(i);
      const DType dtype = ParseDType(result.dtype());
      const bool is_integer = dtype == DType::kInt64 || dtype == DType::kInt32;
      Require(results[i].extents() == ExtentsOf(result));
      Require(dtype == DType::kFloat32 || (dtype == DType::kBool && rule.gives >= Rule::kMasks) ||
              (is_integer && rule.gives >= Rule::kCopies));
      values_[result.id()] = call.no_grad() ? Detached(results[i]) : results[i];
      // A dropout that is switched off returns its input.
      const bool aliases = rule.gives == Rule::kViews || WritesInPlace(call) ||
                           IsOneOf(call, {"dropout", "feature_dropout"});
      owners_[result.id()] = aliases ? OwnerOf(call.arguments(0)) : result.id();
    }
  }

  int64_t OwnerOf(const proto::Argument& argument) {
    if (!argument.has_value()) return kVariable;
    return owners_.emplace(argument.value(), argument.value()).first->second;
  }

  // A write in place is lowered as if it gave a new value, so no older view may be read after it.
  // Importing has made sure of that, unless it has joined the call to others.
  void CheckWriteIsUnseen(int index) {
    const proto::Call& call = model_.call(index);
    const int64_t owner = OwnerOf(call.arguments(0));
    Require(owner != kVariable && !call.no_grad());
    if (model_.StandsAlone(index)) return;
    const auto sees_it = [&](int id) { return owners_.contains(id) && owners_.at(id) == owner; };
    for (int later = index + 1; later < model_.num_calls(); ++later) {
      Require(std::ranges::none_of(ValuesRead(model_.call(later)), sees_it));
    }
    Require(std::ranges::none_of(model_.function().outputs(), sees_it, &proto::Value::id));
  }

  View Read(const proto::Argument& argument) {
    if (const std::optional<double> number = NumberOf(argument)) return builder_.Constant(*number);
    if (const Variable* variable = model_.Find(argument.variable())) {
      Require(!model_.training() || variable->kind != proto::Variable::BUFFER);
      return AsFloats(Stored(*variable));
    }
    Require(argument.has_value());
    const int id = argument.value();
    if (values_.contains(id)) return values_.at(id);
    const int writer = model_.writer(id);
    if (writer >= 0 && model_.call(writer).invariant()) return Invariant(id);
    return values_[id] = AsFloats(stored_[id] = Declare(model_.value(id), {.input = id}));
  }

  View Declare(const proto::Value& value, Buffer buffer) {
    buffer.dtype = ParseDType(value.dtype());
    return builder_.AddBuffer(buffer, ExtentsOf(value));
  }

  View Stored(const Variable& variable) {
    if (variables_.contains(&variable)) return variables_.at(&variable);
    proto::Value type;
    type.set_dtype(model_.declaration(variable).dtype());
    for (const int64_t size : variable.dims) type.add_dims()->set_fixed(size);
    return variables_[&variable] = Declare(type, {.variable = &variable});
  }

  View AsFloats(const View& stored) {
    const DType dtype = builder_.program().buffers[stored.buffer].dtype;
    if (dtype == DType::kFloat32) return stored;
    Require(dtype == DType::kBool || dtype == DType::kUInt8 || dtype == DType::kInt32 ||
            dtype == DType::kInt64);
    const View floats = builder_.AddBuffer({}, stored.extents());
    builder_.Emit(MakeConversion(stored, dtype, floats, DType::kFloat32));
    return floats;
  }

  View Invariant(int id) {
    const proto::Value& value = model_.value(id);
    try {
      if (value.dtype() == kFloat32) Translate(model_.writer(id));
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): LibTorch takes it below.
    }
    if (values_.contains(id)) return values_.at(id);
    Delegate({.calls = WithInvariants(model_, {model_.writer(id)}),
              .outputs = {{id, Declare(value, {.pinned = true})}}});
    return values_.at(id);
  }

  void Export(int id) {
    const proto::Value& value = model_.value(id);
    View view = builder_.Dense(values_.at(id));
    if (value.dtype() != kFloat32) {
      Require(ParseDType(value.dtype()) == DType::kBool);
      builder_.Emit(
          MakeConversion(view, DType::kFloat32, Declare(value, {.output = id}), DType::kBool));
      return;
    }
    const Buffer& own = builder_.program().buffers[view.buffer];
    if (own.input || own.output || own.pinned || view.detached) view = builder_.DenseCopy(view);
    builder_.program().buffers[view.buffer].output = id;
  }

  const Model& model_;
  Builder builder_;
  std::map<int, View> values_;     // By id,
  std::map<int, int64_t> owners_;  // and so are these, since the last place where a cut may be.
  std::map<int, View> stored_;     // By id: what comes from outside, before any conversion.
  std::map<const Variable*, View> variables_;
};

}  // namespace

std::optional<Program> Lower(const Model& model, std::span<const int> calls,
                             std::span<const int> outputs, LoweringOptions options) try {
  return Lowering(model, options).Run(calls, outputs);
} catch (const Unsupported&) {
  return std::nullopt;
} catch (const std::out_of_range&) {  // An argument of a lower rank than its rule expects.
  return std::nullopt;
}

}  // namespace podring::strided

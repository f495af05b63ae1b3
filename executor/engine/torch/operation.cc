#include "executor/engine/torch/operation.h"

#include <ATen/ScalarOps.h>
#include <torch/csrc/jit/runtime/operator.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "common/text/lines.h"
#include "executor/engine/torch/draws.h"
#include "models/graph/calls.h"

namespace podring::libtorch {
namespace {

using proto::Argument;

// The operator that podring runs in place of the named one.
std::string Replacement(const std::string& op) {
  static const std::map<std::string, std::string> replacements = {
      // Strides at the start of a program need not be those that were traced.
      {"aten::view", "aten::reshape"},
      {"aten::_unsafe_view", "aten::reshape"},
      {"aten::view_as", "aten::reshape_as"},
      // Python's arithmetic on sizes. The rest of it has the same names in TorchScript.
      {"python::mod", "aten::remainder"},
      {"python::truediv", "aten::div"},
      {"python::pow", "aten::pow.Scalar_Scalar"},
      {"python::neg", "aten::neg.Scalar"},
      {"python::floor", "aten::floor.Scalar"},
      {"python::ceil", "aten::ceil.Scalar"},
      {"python::trunc", "aten::Int.Scalar"},
      {"python::sym_int", "aten::Int.Scalar"},
      {"python::sym_float", "aten::Float.Scalar"},
      {"python::sym_max", "prim::max"},
      {"python::sym_min", "prim::min"},
      {"python::sym_not", "aten::__not__"},
      {"python::_sym_sqrt", "aten::sqrt.Scalar"},
      {"python::sym_sqrt", "aten::sqrt.Scalar"}};
  if (const auto found = replacements.find(op); found != replacements.end()) return found->second;
  return op.starts_with("python::") ? "aten" + op.substr(op.find(':')) : op;
}

std::shared_ptr<torch::jit::Operator> FindOperator(const proto::Call& call) {
  const std::string& op = call.op();
  const size_t dot = std::min(op.find('.'), op.size());
  const std::string name = op.substr(0, dot);
  // A model computes; it has no business with files.
  const bool allowed =
      (name.starts_with("aten::") && name != "aten::from_file" && name != "aten::save") ||
      name == "prim::max" || name == "prim::min" || IsOwnOperation(name);
  const std::string overload = op.substr(std::min(dot + 1, op.size()));
  if (auto found = allowed ? torch::jit::findOperatorFor({name, overload}) : nullptr) return found;
  throw std::runtime_error(
      Describe(call) +
      " is not among the ATen operations that podring runs; write it in torch operations");
}

c10::TypePtr WithoutOptional(const c10::TypePtr& type) {
  const auto* optional = type->castRaw<c10::OptionalType>();
  return optional != nullptr ? optional->getElementType() : type;
}

c10::IValue Evaluate(const Argument& argument, const c10::TypePtr& declared, const Frame& frame) {
  const c10::TypePtr type = WithoutOptional(declared);
  c10::IValue value;
  switch (argument.kind_case()) {
    case Argument::kValue:
      value = frame.values.at(argument.value());
      break;
    case Argument::kVariable:
      return frame.variables.at(argument.variable());

    case Argument::kInteger:
      value =
          SizeAt(argument.integer(),
                 argument.whole_batch() ? std::max(frame.whole_batch, frame.batch) : frame.batch);
      break;
    case Argument::kReal:
      value = argument.real();
      break;
    case Argument::kFlag:
      value = argument.flag();
      break;
    case Argument::kText:
      if (type->kind() == c10::TypeKind::DeviceObjType) return c10::Device(c10::kCPU);
      return argument.text();
    case Argument::kList: {
      const c10::TypePtr item_type = type->expectRef<c10::ListType>().getElementType();
      c10::impl::GenericList list(item_type);
      for (const Argument& item : argument.list().items()) {
        list.push_back(Evaluate(item, item_type, frame));
      }
      return list;
    }
    case Argument::KIND_NOT_SET:
      break;
  }
  if (type->kind() == c10::TypeKind::TensorType && value.isScalar()) {
    return at::native::wrapped_scalar_tensor(value.toScalar());
  }
  return type->kind() == c10::TypeKind::FloatType && value.isInt() ? value.toScalar().toDouble()
                                                                   : value;
}

bool IsConstant(const Argument& argument) {
  return !argument.has_value() && !argument.has_variable() &&
         argument.integer().per_sample() == 0 &&
         std::ranges::all_of(argument.list().items(), IsConstant);
}

// Python lets a number stand for a list of equal ones, and an integer for a real.
Argument Conform(Argument argument, const c10::Argument& declared) {
  const c10::TypeKind kind = WithoutOptional(declared.type())->kind();
  if (kind == c10::TypeKind::ListType && (argument.has_integer() || argument.has_value())) {
    Argument list;
    argument.clear_name();
    for (int i = 0; i < declared.N().value_or(1); ++i) *list.mutable_list()->add_items() = argument;
    argument = std::move(list);
  } else if (kind == c10::TypeKind::FloatType && argument.has_integer() && IsConstant(argument)) {
    argument.set_real(static_cast<double>(argument.integer().fixed()));
  } else if (kind == c10::TypeKind::BoolType && argument.has_integer()) {
    argument.set_flag(argument.integer().fixed() != 0);
  }
  argument.set_name(declared.name());
  return argument;
}

}  // namespace

Operation::Operation(const proto::Call& call) : call_(&call), operator_(FindOperator(call)) {
  const std::vector<c10::Argument>& declared = schema().arguments();
  if (call.arguments_size() != std::ssize(declared)) {
    throw std::runtime_error(Describe(call) + " takes other arguments in this version of LibTorch");
  }
  constants_.resize(declared.size());
  for (int i = 0; i < call.arguments_size(); ++i) {
    if (!IsConstant(call.arguments(i))) continue;
    constants_[i] = Evaluate(call.arguments(i), declared[i].type(), {});
  }
}

const c10::FunctionSchema& Operation::schema() const { return operator_->schema(); }

bool Operation::has_dynamic_shape() const {
  const at::ArrayRef<at::Tag> tags = operator_->getTags();
  return std::ranges::find(tags, at::Tag::dynamic_output_shape) != tags.end();
}

std::vector<c10::IValue> Operation::Arguments(const Frame& frame) const {
  std::vector<c10::IValue> stack;
  stack.reserve(constants_.size());
  for (int i = 0; i < call_->arguments_size(); ++i) {
    stack.push_back(constants_[i]
                        ? *constants_[i]
                        : Evaluate(call_->arguments(i), schema().arguments()[i].type(), frame));
  }
  return stack;
}

void Operation::Run(Frame& frame, RandomKey key) const try {
  std::vector<c10::IValue> stack = Arguments(frame);
  const c10::AutoGradMode mode(c10::GradMode::is_enabled() && !call_->no_grad());
  std::optional<KeyedDraws> draws;
  if (call_->random() && !call_->results().empty()) {
    draws.emplace(*call_, key.Child(call_->results(0).id()),
                  Range{.begin = frame.first_sample, .end = frame.first_sample + frame.batch});
  }
  // One value has no variance. PyTorch refuses it, but a job's last batch may not be refused.
  if (call_->op() == "aten::batch_norm" && stack[5].toBool() &&
      stack[0].toTensor().numel() == stack[0].toTensor().size(1)) {
    stack[3] = stack[4] = c10::IValue();  // The running statistics stay as they are.
  }
  operator_->getOperation()(stack);
  if (stack.empty() || call_->results().empty()) return;

  std::vector<c10::IValue> results = Unpacked(stack);
  if (std::ssize(results) != call_->results_size()) {
    throw std::runtime_error("the number of its results differs from that in the trace");
  }
  if (call_->reduction() == proto::Call::SCALED_SUM && frame.whole_batch > frame.batch) {
    results[0] = results[0].toTensor().mul(static_cast<double>(frame.whole_batch) / frame.batch);
  }
  for (int i = 0; i < call_->results_size(); ++i) {
    frame.values[call_->results(i).id()] = std::move(results[i]);
  }
} catch (const std::exception& error) {
  throw std::runtime_error(Describe(*call_) + ": " + OneLine(error));
}

void CompleteCall(proto::Call& call) {
  if (const std::string op = Replacement(call.op()); op != call.op()) {
    call.set_op(op);
    for (Argument& argument : *call.mutable_arguments()) argument.clear_name();
  }
  const std::shared_ptr<torch::jit::Operator> found = FindOperator(call);
  const auto given = std::exchange(*call.mutable_arguments(), {});
  int taken = 0;
  for (const c10::Argument& declared : found->schema().arguments()) {
    const int place = call.arguments_size();
    const bool positional = place < given.size() && given[place].name().empty();
    const auto match = positional ? given.begin() + place
                                  : std::ranges::find(given, declared.name(), &Argument::name);
    if (match == given.end() && !declared.default_value()) break;
    taken += match != given.end() ? 1 : 0;
    *call.add_arguments() =
        Conform(match != given.end() ? *match : ToArgument(*declared.default_value()), declared);
  }
  if (taken != given.size() || call.arguments_size() != std::ssize(found->schema().arguments())) {
    throw std::runtime_error(Describe(call) +
                             " takes other arguments in podring's LibTorch; use PyTorch 2.13");
  }
}

Argument ToArgument(const c10::IValue& value) {
  Argument argument;
  if (value.isInt()) {
    argument.mutable_integer()->set_fixed(value.toInt());
  } else if (value.isDouble()) {
    argument.set_real(value.toDouble());
  } else if (value.isBool()) {
    argument.set_flag(value.toBool());
  } else if (value.isString()) {
    argument.set_text(value.toStringRef());
  } else if (value.isDevice()) {
    argument.set_text("cpu");
  } else if (value.isList()) {
    auto& items = *argument.mutable_list()->mutable_items();
    for (const c10::IValue& item : value.toListRef()) *items.Add() = ToArgument(item);
  } else if (!value.isNone()) {
    throw std::runtime_error("it passes a " + value.tagKind() +
                             " to an operation; use a tensor or a real number");
  }
  return argument;
}

std::vector<c10::IValue> Unpacked(c10::ArrayRef<c10::IValue> values) {
  std::vector<c10::IValue> items;
  for (const c10::IValue& value : values) {
    std::ranges::copy(value.isList() ? value.toListRef() : c10::ArrayRef(value),
                      std::back_inserter(items));
  }
  return items;
}

std::string OneLine(const std::exception& error) {
  const auto* ours = dynamic_cast<const c10::Error*>(&error);
  std::string_view text = ours != nullptr ? ours->what_without_backtrace() : error.what();
  // TorchScript puts the cause after its traceback.
  constexpr std::string_view kCause = "Error: ";
  if (const size_t cause = text.rfind(kCause);
      text.find("Traceback") < cause && cause != text.npos) {
    text.remove_prefix(cause + kCause.size());
  }
  text.remove_prefix(std::min(text.find_first_not_of('\n'), text.size()));
  return std::string(FirstLine(text));
}

}  // namespace podring::libtorch

#include "models/export/call.h"

#include <absl/strings/str_cat.h>

#include "models/graph/calls.h"

namespace podring::onnx {
namespace {

void RequireKind(bool holds, std::string_view name, std::string_view kind) {
  Require(holds, absl::StrCat("its ", name, " is not ", kind));
}

Size IntegerOf(const proto::Argument& argument, std::string_view name) {
  RequireKind(argument.has_integer(), name, "a plain integer");
  return {argument.integer().fixed(), argument.integer().per_sample()};
}

int64_t FromFront(int64_t axis, int64_t rank) {
  Require(axis >= -rank && axis < rank, "it names a dimension that its input lacks");
  return axis < 0 ? axis + rank : axis;
}

}  // namespace

Dims DimsOf(const proto::Value& value) {
  Dims dims;
  for (const proto::Size& size : value.dims()) dims.push_back({size.fixed(), size.per_sample()});
  return dims;
}

bool Call::Has(std::string_view name) const {
  return Arg(name).kind_case() != proto::Argument::KIND_NOT_SET;
}

const proto::Argument& Call::Arg(std::string_view name) const { return ArgumentOf(call_, name); }

Tensor Call::Self() const {
  Require(!call_.arguments().empty(), "it has no input");
  return lookup_(call_.arguments(0));
}

Tensor Call::Get(std::string_view name) const { return TensorOf(Arg(name)); }

Tensors Call::List(std::string_view name) const {
  RequireKind(Arg(name).has_list(), name, "a list");
  Tensors tensors;
  for (const proto::Argument& item : Arg(name).list().items()) tensors.push_back(TensorOf(item));
  return tensors;
}

Tensor Call::Operand(std::string_view name, Dtype dtype) const {
  const proto::Argument& argument = Arg(name);
  if (argument.has_integer()) return builder_.Scalar(SizeOf(name), dtype);
  if (argument.has_real() || argument.has_flag()) return builder_.Scalar(Real(name), dtype);
  return builder_.Cast(lookup_(argument), dtype);
}

Size Call::SizeOf(std::string_view name) const { return IntegerOf(Arg(name), name); }

Dims Call::SizeList(std::string_view name) const {
  if (Has(name) && !Arg(name).has_list()) return {SizeOf(name)};
  Dims sizes;
  for (const proto::Argument& item : Arg(name).list().items()) {
    sizes.push_back(IntegerOf(item, name));
  }
  return sizes;
}

Ints Call::IntList(std::string_view name, int64_t count) const {
  Ints values;
  for (const Size size : SizeList(name)) values.push_back(size.Fixed());
  return values.size() == 1 ? Ints(count, values[0]) : values;
}

double Call::Real(std::string_view name) const {
  if (Arg(name).has_real()) return Arg(name).real();
  return static_cast<double>(Arg(name).has_flag() ? int64_t{Arg(name).flag()} : Int(name));
}

bool Call::Flag(std::string_view name) const { return Has(name) && Real(name) != 0; }

int64_t Call::Axis(std::string_view name, int64_t rank) const { return FromFront(Int(name), rank); }

Ints Call::Axes(std::string_view name, int64_t rank) const {
  Ints axes = IntList(name);
  for (int64_t& axis : axes) axis = FromFront(axis, rank);
  return axes;
}

const proto::Value& Call::Result(int index) const {
  Require(index < num_results(), "it lacks a result");
  return call_.results(index);
}

Tensor Call::TensorOf(const proto::Argument& argument) const {
  return argument.kind_case() == proto::Argument::KIND_NOT_SET ? Tensor() : lookup_(argument);
}

}  // namespace podring::onnx

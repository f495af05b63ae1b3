// Operations that make a tensor from sizes and numbers.
#include <algorithm>

#include "models/export/call.h"

namespace podring::onnx {
namespace {

Tensor Filled(Builder& b, const Call& c, const Tensor& value) {
  return b.Expand(b.Cast(value, c.dtype()), c.dims());
}

Tensor Zeros(Builder& b, const Call& c) { return Filled(b, c, b.Scalar(0.0, c.dtype())); }

Tensor Ones(Builder& b, const Call& c) { return Filled(b, c, b.Scalar(1.0, c.dtype())); }

// The row names the argument that has the values.
Tensor Full(Builder& b, const Call& c) { return Filled(b, c, c.Operand(c.detail(), c.dtype())); }

Tensor Steps(Builder& b, const Call& c) {
  return b.Cast(b.Range(c.dims().at(0)), c.working_dtype());
}

Tensor Arange(Builder& b, const Call& c) {
  Tensor x = Steps(b, c);
  if (c.Has("step")) x = b.Op("Mul", {x, c.Operand("step")});
  return c.Has("start") ? b.Op("Add", {x, c.Operand("start")}) : x;
}

Tensor Linspace(Builder& b, const Call& c) {
  Require(IsReal(c.dtype()), "it makes integers");
  const auto gaps = static_cast<double>(std::max<int64_t>(c.Int("steps") - 1, 1));
  const Tensor step = b.Op("Div", {b.Op("Sub", {c.Operand("end"), c.Operand("start")}), gaps});
  return b.Op("Add", {b.Op("Mul", {Steps(b, c), step}), c.Operand("start")});
}

Tensor Eye(Builder& b, const Call& c) {
  const Tensor rows = b.Op("Unsqueeze", {b.Range(c.dims().at(0)), Ints{1}});
  return b.Op("Equal", {rows, b.Range(c.dims().at(1))});
}

constexpr Operation kCreationOps[] = {
    {"zeros zeros_like new_zeros zero empty empty_like new_empty", Zeros},
    {"ones ones_like new_ones", Ones},
    {"full full_like new_full", Full, "fill_value"},
    {"fill", Full, "value"},
    {"scalar_tensor", Full, "s"},
    {"copy", Full, "src"},
    {"arange", Arange},
    {"linspace", Linspace},
    {"eye", Eye},
};

}  // namespace

Operations CreationOps() { return kCreationOps; }

}  // namespace podring::onnx

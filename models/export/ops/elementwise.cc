// Arithmetic, comparisons and activations, value by value.
#include <numbers>

#include "models/export/call.h"

namespace podring::onnx {
namespace {

Tensor X(const Call& c) { return c.Operand("self"); }

Tensor Unary(Builder& b, const Call& c) { return b.Op(c.detail(), {X(c)}); }

Tensor Binary(Builder& b, const Call& c) { return b.Op(c.detail(), {X(c), c.Operand("other")}); }

Tensor TimesAlpha(Builder& b, const Call& c, const Tensor& x) {
  return c.Has("alpha") && c.Real("alpha") != 1 ? b.Op("Mul", {x, c.Operand("alpha")}) : x;
}

Tensor AddOrSub(Builder& b, const Call& c) {
  return b.Op(c.detail(), {X(c), TimesAlpha(b, c, c.Operand("other"))});
}

Tensor Rsub(Builder& b, const Call& c) {
  return b.Op("Sub", {c.Operand("other"), TimesAlpha(b, c, X(c))});
}

// With the sign of the divisor. ONNX has that only for integers.
Tensor Remainder(Builder& b, const Tensor& x, const Tensor& y) {
  if (!IsReal(x.dtype)) return b.Op("Mod", {x, y});
  const Tensor rest = b.Op("Mod", {x, y}, {{"fmod", 1}});
  const Tensor opposed = b.Op("Less", {b.Op("Mul", {rest, b.Op("Sign", {y})}), 0.0});
  return b.Op("Where", {opposed, b.Op("Add", {rest, y}), rest});
}

Tensor Truncated(Builder& b, const Tensor& x) {
  if (!IsReal(x.dtype)) return x;
  return b.Op("Mul", {b.Op("Sign", {x}), b.Op("Floor", {b.Op("Abs", {x})})});
}

Tensor Divide(Builder& b, const Call& c) {
  const std::string_view rounding = c.Has("rounding_mode") ? c.Text("rounding_mode") : c.detail();
  const Tensor x = X(c);
  const Tensor y = c.Operand("other");
  if (rounding.empty()) return b.Op("Div", {x, y});
  if (rounding == "trunc") return Truncated(b, b.Op("Div", {x, y}));
  const Tensor whole = b.Op("Div", {b.Op("Sub", {x, Remainder(b, x, y)}), y});
  return IsReal(x.dtype) ? b.Op("Round", {whole}) : whole;
}

Tensor Compare(Builder& b, const Call& c) {
  Dtype common = Dtype::kInt64;
  for (const char* name : {"self", "other"}) {
    const proto::Argument& side = c.Arg(name);
    if (side.has_integer() || side.has_flag()) continue;
    const Dtype dtype = side.has_real() ? Dtype::kFloat : c.Get(name).dtype;
    if (IsReal(dtype) && common != Dtype::kDouble) common = dtype;
  }
  return b.Op(c.detail(), {c.Operand("self", common), c.Operand("other", common)});
}

// Bitwise operations on booleans are these too.
Tensor Logical(Builder& b, const Call& c) {
  Require(c.dtype() == Dtype::kBool, "it works on the bits of integers");
  Inputs inputs = {c.Operand("self", Dtype::kBool)};
  if (c.Has("other")) inputs.emplace_back(c.Operand("other", Dtype::kBool));
  return b.Op(c.detail(), inputs);
}

Tensor Classify(Builder& b, const Call& c) {
  return b.Op(c.detail(), {c.Operand("self", Dtype::kFloat)});
}

Tensor Clamp(Builder& b, const Call& c) {
  Tensor x = X(c);
  for (const char* low : {"min", "min_val"}) {
    if (c.Has(low)) x = b.Op("Max", {x, c.Operand(low)});
  }
  for (const char* high : {"max", "max_val"}) {
    if (c.Has(high)) x = b.Op("Min", {x, c.Operand(high)});
  }
  return x;
}

Tensor Round(Builder& b, const Call& c) {
  Require(!c.Flag("decimals"), "it rounds to decimals");
  return IsReal(c.dtype()) ? Unary(b, c) : c.Self();
}

Tensor Gelu(Builder& b, const Call& c) {
  const Tensor x = X(c);
  const bool by_tanh = c.Text("approximate") == "tanh";
  Tensor step;
  if (by_tanh) {
    const Tensor cubic = b.Op("Add", {x, b.Op("Mul", {b.Op("Pow", {x, 3.0}), 0.044715})});
    step = b.Op("Tanh", {b.Op("Mul", {cubic, std::numbers::sqrt2 * std::numbers::inv_sqrtpi})});
  } else {
    step = b.Op("Erf", {b.Op("Div", {x, std::numbers::sqrt2})});
  }
  return b.Op("Mul", {b.Op("Mul", {x, b.Op("Add", {step, 1.0})}), 0.5});
}

Tensor Elu(Builder& b, const Call& c) {
  Require(c.Real("input_scale") == 1, "it scales its input");
  return b.Op("Selu", {X(c)}, {{"alpha", c.Real("alpha")}, {"gamma", c.Real("scale")}});
}

Tensor Softplus(Builder& b, const Call& c) {
  const Tensor scaled = b.Op("Mul", {X(c), c.Real("beta")});
  const Tensor smooth = b.Op("Div", {b.Op("Softplus", {scaled}), c.Real("beta")});
  return b.Op("Where", {b.Op("Greater", {scaled, c.Real("threshold")}), X(c), smooth});
}

Tensor Prelu(Builder& b, const Call& c) {
  const Tensor x = X(c);
  const Tensor slope = c.Get("weight");
  Dims by_channel(x.rank() > 1 ? x.rank() - 1 : 0, Size{1});
  if (!by_channel.empty() && slope.rank() > 0) by_channel[0] = slope.dims[0];
  return b.Op("PRelu", {x, b.Reshape(slope, by_channel)});
}

Tensor Glu(Builder& b, const Call& c) {
  const Tensors halves = b.Op(2, "Split", {X(c)}, {{"axis", c.Int("dim")}, {"num_outputs", 2}});
  return b.Op("Mul", {halves[0], b.Op("Sigmoid", {halves[1]})});
}

Tensor Shrink(Builder& b, const Call& c) {
  const double bias = c.name() == "softshrink" ? c.Real("lambd") : 0;
  return b.Op("Shrink", {X(c)}, {{"lambd", c.Real("lambd")}, {"bias", bias}});
}

// clang-format off
#define FORMULA(expression) [](Builder& b, const Call& c) -> Tensor { return expression; }

constexpr Operation kElementwiseOps[] = {
    {"abs absolute", Unary, "Abs"},
    {"acos", Unary, "Acos"},
    {"asin", Unary, "Asin"},
    {"atan", Unary, "Atan"},
    {"cos", Unary, "Cos"},
    {"cosh", Unary, "Cosh"},
    {"erf", Unary, "Erf"},
    {"exp", Unary, "Exp"},
    {"log", Unary, "Log"},
    {"neg negative", Unary, "Neg"},
    {"reciprocal", Unary, "Reciprocal"},
    {"sign sgn", Unary, "Sign"},
    {"sin", Unary, "Sin"},
    {"sinh", Unary, "Sinh"},
    {"sqrt", Unary, "Sqrt"},
    {"tan", Unary, "Tan"},
    {"ceil", Round, "Ceil"},
    {"floor", Round, "Floor"},
    {"round", Round, "Round"},
    {"trunc", FORMULA(Truncated(b, X(c)))},
    {"rsqrt", FORMULA(b.Op("Reciprocal", {b.Op("Sqrt", {X(c)})}))},
    {"square", FORMULA(b.Op("Mul", {X(c), X(c)}))},
    {"expm1", FORMULA(b.Op("Sub", {b.Op("Exp", {X(c)}), 1.0}))},
    {"log1p", FORMULA(b.Op("Log", {b.Op("Add", {X(c), 1.0})}))},
    {"log2", FORMULA(b.Op("Div", {b.Op("Log", {X(c)}), std::numbers::ln2}))},
    {"log10", FORMULA(b.Op("Div", {b.Op("Log", {X(c)}), std::numbers::ln10}))},

    {"add", AddOrSub, "Add"},
    {"sub subtract", AddOrSub, "Sub"},
    {"rsub", Rsub},
    {"mul multiply", Binary, "Mul"},
    {"div divide true_divide", Divide},
    {"floor_divide", Divide, "floor"},
    {"remainder", FORMULA(Remainder(b, X(c), c.Operand("other")))},
    {"fmod", FORMULA(b.Op("Mod", {X(c), c.Operand("other")}, {{"fmod", 1}}))},
    {"pow", FORMULA(b.Op("Pow", {X(c), c.Operand("exponent")}))},
    {"maximum", Binary, "Max"},
    {"minimum", Binary, "Min"},
    {"clamp clamp_min clamp_max clip hardtanh", Clamp},
    {"lerp", FORMULA(b.Op("Add", {X(c), b.Op("Mul", {b.Op("Sub", {c.Operand("end"), X(c)}),
                                                     c.Operand("weight")})}))},
    {"addcmul", FORMULA(b.Op("Add", {X(c), b.Op("Mul", {
        b.Op("Mul", {c.Operand("tensor1"), c.Operand("value")}), c.Operand("tensor2")})}))},

    {"eq", Compare, "Equal"},
    {"ne", [](Builder& b, const Call& c) { return b.Op("Not", {Compare(b, c)}); }, "Equal"},
    {"gt greater", Compare, "Greater"},
    {"ge", Compare, "GreaterOrEqual"},
    {"lt less", Compare, "Less"},
    {"le", Compare, "LessOrEqual"},
    {"isinf", Classify, "IsInf"},
    {"isnan", Classify, "IsNaN"},
    {"logical_and bitwise_and __and__", Logical, "And"},
    {"logical_or bitwise_or __or__", Logical, "Or"},
    {"logical_xor bitwise_xor __xor__", Logical, "Xor"},
    {"logical_not bitwise_not", Logical, "Not"},
    {"where", FORMULA(b.Op("Where", {c.Operand("condition", Dtype::kBool), X(c),
                                     c.Operand("other")}))},
    {"masked_fill", FORMULA(b.Op("Where", {c.Get("mask"), c.Operand("value"), X(c)}))},

    {"relu", Unary, "Relu"},
    {"selu", Unary, "Selu"},
    {"sigmoid", Unary, "Sigmoid"},
    {"tanh", Unary, "Tanh"},
    {"hardswish", Unary, "HardSwish"},
    {"mish", Unary, "Mish"},
    {"relu6", FORMULA(b.Op("Clip", {X(c), 0.0, 6.0}))},
    {"leaky_relu", FORMULA(b.Op("LeakyRelu", {X(c)}, {{"alpha", c.Real("negative_slope")}}))},
    {"celu", FORMULA(b.Op("Celu", {X(c)}, {{"alpha", c.Real("alpha")}}))},
    {"hardsigmoid", FORMULA(b.Op("HardSigmoid", {X(c)}, {{"alpha", 1.0 / 6}}))},
    {"silu", FORMULA(b.Op("Mul", {X(c), b.Op("Sigmoid", {X(c)})}))},
    {"log_sigmoid", FORMULA(b.Op("Neg", {b.Op("Softplus", {b.Op("Neg", {X(c)})})}))},
    {"threshold", FORMULA(b.Op("Where", {b.Op("LessOrEqual", {X(c), c.Real("threshold")}),
                                         c.Real("value"), X(c)}))},
    {"hardshrink softshrink", Shrink},
    {"elu", Elu},
    {"gelu", Gelu},
    {"glu", Glu},
    {"prelu", Prelu},
    {"softplus", Softplus},
};

#undef FORMULA
// clang-format on

}  // namespace

Operations ElementwiseOps() { return kElementwiseOps; }

}  // namespace podring::onnx

// Arithmetic, activations, masks and dropout.
#include "executor/engine/ops/activations.h"
#include "executor/engine/strided/lowering/rule.h"

namespace podring::strided {
namespace {

using Code = kernels::Instruction::Code;

Views Activate(Builder& b, const Call& c) {
  const std::optional<kernels::Activation> activation = tuned::ActivationOf(c.proto());
  Require(activation.has_value());
  return {b.Unary(Code::kActivation, c.Self(), *activation)};
}

template <Code kCode>
Views Apply(Builder& b, const Call& c) {
  return {b.Unary(kCode, c.Self())};
}

Views Gate(Builder& b, const Call& c) {
  const View x = c.Self();
  const int axis = c.Axis("dim", x.rank());
  const int64_t half = x.size(axis) / 2;
  const View gate =
      b.Unary(Code::kActivation, b.Slice(x, axis, half, half), {kernels::Activation::kSigmoid});
  return {b.Multiply(b.Slice(x, axis, 0, half), gate)};
}

Views Power(Builder& b, const Call& c) {
  const View x = c.Self();
  const double power = c.Is({"square"})       ? 2
                       : c.Is({"reciprocal"}) ? -1
                       : c.Is({"rsqrt"})      ? -0.5
                                              : c.Number("exponent");
  const double size = std::abs(power);
  Require(size == 0.5 || size == 1 || size == 2 || size == 3);
  View y = size == 0.5 ? b.Unary(Code::kSqrt, x) : x;
  for (int factors = 1; factors < size; ++factors) y = b.Multiply(y, x);
  return {power < 0 ? b.Divide(b.Constant(1), y) : y};
}

Views Negate(Builder& b, const Call& c) { return {b.Affine(c.Self(), -1)}; }

Views AddOrSubtract(Builder& b, const Call& c) {
  const View x = c.Self();
  const View y = c.Tensor("other");
  if (c.Is({"rsub"})) return {b.Add(b.Affine(x, -c.Number("alpha")), y)};
  return {b.Add(x, y, c.Is({"add"}) ? c.Number("alpha") : -c.Number("alpha"))};
}

Views MultiplyOrDivide(Builder& b, const Call& c) {
  Require(!c.Has("rounding_mode"));
  const View x = c.Self();
  return {c.Is({"mul"}) ? b.Multiply(x, c.Tensor("other")) : b.Divide(x, c.Tensor("other"))};
}

Views Compare(Builder& b, const Call& c) {
  const View equal = b.Equal(c.Self(), c.Number("other"));
  return {c.Is({"eq"}) ? equal : b.Equal(equal, 0)};
}

Views Logic(Builder& b, const Call& c) {
  Require(c.ResultType() == DType::kBool);
  const View is_false = b.Equal(c.Self(), 0);
  if (!c.Has("other")) return {is_false};
  const View other_is_false = b.Equal(c.Tensor("other"), 0);
  const bool both = BaseName(c.proto()).find("and") != std::string_view::npos;
  return {
      b.Equal(both ? b.Add(is_false, other_is_false) : b.Multiply(is_false, other_is_false), 0)};
}

Views MaskedFill(Builder& b, const Call& c) {
  const View x = c.Self();
  return {b.Fill(x, c.Tensor("mask"), c.Number("value"))};
}

Views Where(Builder& b, const Call& c) {
  const View condition = c.Tensor("condition");
  const View x = c.Tensor(1);
  const View y = c.Tensor(2);
  if (x.rank() == 0 && b.ConstantIn(x)) return {b.Fill(y, condition, *b.ConstantIn(x))};
  if (y.rank() == 0 && b.ConstantIn(y)) return {b.Fill(x, b.Equal(condition, 0), *b.ConstantIn(y))};
  const View chosen = b.Fill(x, b.Equal(condition, 0), 0);
  return {b.Add(chosen, b.Fill(y, condition, 0))};
}

Views Drop(Builder& b, const Call& c) {
  const View x = c.Self();
  if (!c.Arg("train").flag()) return {x};
  const DropoutSpec dropout = c.Dropout(c.Number("p"));
  if (c.Is({"dropout"})) return {b.Dropout(x, dropout)};
  // One draw for each channel.
  Require(x.rank() >= 2);
  View ones = Unordered(x);
  std::fill(ones.dims.begin() + 2, ones.dims.end(), Dim());
  return {b.Multiply(x, b.Dropout({.buffer = b.Constant(1).buffer, .dims = ones.dims}, dropout))};
}

// As stochastic depth draws its masks.
Views TossCoins(Builder& b, const Call& c) {
  Require(c.proto().op() == "aten::bernoulli_.float");
  const View ones = {.buffer = b.Constant(1).buffer, .dims = Unordered(c.Self()).dims};
  return {b.Equal(b.Equal(b.Dropout(ones, c.Dropout(1 - c.Number("p"))), 0), 0)};
}

constexpr Rule kElementwiseRules[] = {
    {"relu relu6 hardtanh leaky_relu hardsigmoid hardswish sigmoid silu tanh gelu", Activate},
    {"exp", Apply<Code::kExp>},
    {"log", Apply<Code::kLog>},
    {"log1p", Apply<Code::kLog1p>},
    {"sqrt", Apply<Code::kSqrt>},
    {"abs", Apply<Code::kAbs>},
    {"glu", Gate},
    {"pow square reciprocal rsqrt", Power},
    {"neg", Negate},
    {"add sub rsub", AddOrSubtract},
    {"mul div", MultiplyOrDivide},
    {"eq ne", Compare, Rule::kMasks},
    {"logical_not bitwise_not __and__ logical_and bitwise_and __or__ logical_or bitwise_or", Logic,
     Rule::kMasks},
    {"masked_fill", MaskedFill},
    {"where", Where},
    {"dropout feature_dropout", Drop},
    {"bernoulli", TossCoins},
};

}  // namespace

std::span<const Rule> ElementwiseRules() { return kElementwiseRules; }

}  // namespace podring::strided

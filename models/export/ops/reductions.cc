// Operations along whole dimensions.
#include <cmath>

#include "models/export/call.h"

namespace podring::onnx {
namespace {

// Naming no dimension means all of them.
Ints ReducedAxes(const Call& c) {
  const int64_t rank = c.Self().rank();
  const Ints axes = c.Axes("dim", rank);
  return axes.empty() ? Sequence(0, rank) : axes;
}

Tensor ReduceWith(Builder& b, const Call& c, std::string_view type, const Tensor& x) {
  return b.Op(type, {x, ReducedAxes(c)}, {{"keepdims", c.Flag("keepdim") ? 1 : 0}});
}

Tensor Reduce(Builder& b, const Call& c) { return ReduceWith(b, c, c.detail(), c.Operand("self")); }

Tensor AnyOrAll(Builder& b, const Call& c) {
  return ReduceWith(b, c, c.detail(), b.Cast(c.Operand("self", Dtype::kBool), Dtype::kInt32));
}

// The detail of this and the next is "Max" or "Min".
Tensor PlaceOfExtreme(Builder& b, const Call& c) {
  const std::string type = "Arg" + std::string(c.detail());
  Tensor x = c.Self();
  if (!IsReal(x.dtype)) x = b.Cast(x, Dtype::kDouble);
  if (!c.Has("dim")) return b.Reshape(b.Op(type, {b.Op("Reshape", {x, Ints{-1}})}), c.dims());
  return b.Op(type, {x}, {{"axis", c.Int("dim")}, {"keepdims", c.Flag("keepdim") ? 1 : 0}});
}

Tensors Extreme(Builder& b, const Call& c) {
  const Tensor x = c.Operand("self");
  if (c.Has("other")) return {b.Op(c.detail(), {x, c.Operand("other")})};
  return {ReduceWith(b, c, "Reduce" + std::string(c.detail()), x), PlaceOfExtreme(b, c)};
}

// Returns the mean too, for var_mean and std_mean.
Tensors Spread(Builder& b, const Call& c) {
  const Tensor x = c.Operand("self");
  const Ints axes = ReducedAxes(c);
  Dims reduced;
  for (const int64_t axis : axes) reduced.push_back(x.dims.at(axis));
  const Tensor count = b.Cast(b.Op("ReduceProd", {b.Sizes(reduced)}, {{"keepdims", 0}}), x.dtype);
  double correction = c.Has("correction") ? c.Real("correction") : 1;
  if (c.Has("unbiased")) correction = c.Real("unbiased");
  const Tensor mean = b.Op("ReduceMean", {x, axes});
  const Tensor squares = ReduceWith(b, c, "ReduceSumSquare", b.Op("Sub", {x, mean}));
  const Tensor variance = b.Op("Div", {squares, b.Op("Sub", {count, correction})});
  return {c.name().starts_with("std") ? b.Op("Sqrt", {variance}) : variance,
          b.Reshape(mean, c.dims())};
}

// The detail is the name of the order's argument.
Tensor VectorNorm(Builder& b, const Call& c) {
  const double order = c.Has(c.detail()) ? c.Real(c.detail()) : 2;
  Require(c.name() != "linalg_norm" || !c.Has("ord") || ReducedAxes(c).size() == 1,
          "it is the norm of a matrix");
  Require(order != 0, "its order is 0");
  if (order == 2) return ReduceWith(b, c, "ReduceL2", c.Operand("self"));
  const Tensor x = b.Op("Abs", {c.Operand("self")});
  if (std::isinf(order)) return ReduceWith(b, c, order > 0 ? "ReduceMax" : "ReduceMin", x);
  return b.Op("Pow", {ReduceWith(b, c, "ReduceSum", b.Op("Pow", {x, order})), 1 / order});
}

Tensor Softmax(Builder& b, const Call& c) {
  return b.Op(c.detail(), {c.Operand("self")}, {{"axis", c.Int("dim")}});
}

Tensor Cumsum(Builder& b, const Call& c) {
  return b.Op("CumSum", {c.Operand("self"), b.Indices({c.Int("dim")}, {})});
}

Tensors Ranked(Builder& b, const Call& c) {
  Tensor x = c.Self();
  if (!IsReal(x.dtype)) x = b.Cast(x, Dtype::kInt64);
  const int64_t axis = c.Axis("dim", x.rank());
  const bool largest = c.Flag("largest") || c.Flag("descending");
  Tensors found = b.Op(2, "TopK", {x, b.Sizes({c.dims().at(axis)})},
                       {{"axis", axis}, {"largest", largest ? 1 : 0}});
  found[1].dtype = Dtype::kInt64;
  return c.name() == "argsort" ? Tensors{found[1]} : found;
}

constexpr Operation kReductionOps[] = {
    {"sum", Reduce, "ReduceSum"},
    {"mean", Reduce, "ReduceMean"},
    {"prod", Reduce, "ReduceProd"},
    {"amax", Reduce, "ReduceMax"},
    {"amin", Reduce, "ReduceMin"},
    {"logsumexp", Reduce, "ReduceLogSumExp"},
    {"any", AnyOrAll, "ReduceMax"},
    {"all", AnyOrAll, "ReduceMin"},
    {"max", Extreme, "Max"},
    {"min", Extreme, "Min"},
    {"argmax", PlaceOfExtreme, "Max"},
    {"argmin", PlaceOfExtreme, "Min"},
    {"var std var_mean std_mean", Spread},
    {"linalg_vector_norm linalg_norm", VectorNorm, "ord"},
    {"norm frobenius_norm", VectorNorm, "p"},
    {"softmax _softmax", Softmax, "Softmax"},
    {"log_softmax _log_softmax", Softmax, "LogSoftmax"},
    {"cumsum", Cumsum},
    {"topk sort argsort", Ranked},
};

}  // namespace

Operations ReductionOps() { return kReductionOps; }

}  // namespace podring::onnx

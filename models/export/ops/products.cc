// Matrix products and attention.
#include <cmath>
#include <limits>
#include <utility>

#include "models/export/call.h"

namespace podring::onnx {
namespace {

Tensor SwapLastTwo(Builder& b, const Tensor& x) {
  Ints order = Sequence(0, x.rank());
  if (x.rank() >= 2) std::swap(order[x.rank() - 2], order.back());
  return b.Transpose(x, order);
}

Tensor PlusBias(Builder& b, const Call& c, const Tensor& x) {
  return c.Has("bias") ? b.Op("Add", {x, c.Get("bias")}) : x;
}

Tensor Linear(Builder& b, const Call& c) {
  return PlusBias(b, c, b.Op("MatMul", {c.Self(), SwapLastTwo(b, c.Get("weight"))}));
}

Tensor Bilinear(Builder& b, const Call& c) {
  const Tensor weight = c.Get("weight");
  const auto rows = [&](const char* name, int axis) {
    return b.Op("Reshape", {c.Get(name), Ints{-1, weight.dims.at(axis).Fixed()}});
  };
  const Tensor product = b.Op("Einsum", {rows("input1", 1), weight, rows("input2", 2)},
                              {{"equation", "bi,oij,bj->bo"}});
  return PlusBias(b, c, b.Reshape(product, c.dims()));
}

// The detail is the name of the second factor.
Tensor Product(Builder& b, const Call& c) { return b.Op("MatMul", {c.Self(), c.Get(c.detail())}); }

Tensor Outer(Builder& b, const Call& c) {
  return b.Op("Mul", {b.Op("Unsqueeze", {c.Operand("self"), Ints{1}}), c.Operand("vec2")});
}

// The detail is the factors' name without its number.
Tensor AddProduct(Builder& b, const Call& c) {
  const std::string factor(c.detail());
  Tensor product = b.Op("MatMul", {c.Get(factor + "1"), c.Get(factor + "2")});
  if (c.Real("alpha") != 1) product = b.Op("Mul", {product, c.Real("alpha")});
  if (c.Real("beta") == 0) return product;
  const Tensor start = c.Real("beta") == 1 ? c.Self() : b.Op("Mul", {c.Self(), c.Real("beta")});
  return b.Op("Add", {product, start});
}

Tensor Einsum(Builder& b, const Call& c) {
  const Tensors factors = c.List("tensors");
  std::string equation(c.Text("equation"));
  std::erase(equation, ' ');
  return b.Op("Einsum", Inputs(factors.begin(), factors.end()), {{"equation", equation}});
}

// Repeats each head of the keys or values for the queries that share it.
Tensor ForEachQueryHead(Builder& b, const Call& c, const char* name) {
  Tensor x = c.Get(name);
  if (!c.Flag("enable_gqa")) return x;
  const int64_t heads = c.Self().dims.at(c.Self().rank() - 3).Fixed();
  const int64_t own_heads = x.dims.at(x.rank() - 3).Fixed();
  const Tensor places =
      b.Op("Div", {b.Op("Mul", {b.Range({heads}), Ints{own_heads}}), Ints{heads}});
  Tensor repeated = b.Op("Gather", {x, places}, {{"axis", -3}});
  repeated.dims = x.dims;
  repeated.dims[x.rank() - 3] = {heads};
  return repeated;
}

Tensor Attention(Builder& b, const Call& c) {
  Require(c.Real("dropout_p") == 0, "it is random even in evaluation");
  constexpr double kNever = -std::numeric_limits<double>::infinity();
  const Tensor query = c.Self();
  const Tensor key = ForEachQueryHead(b, c, "key");
  const auto width = static_cast<double>(query.dims.at(query.rank() - 1).Fixed());
  const double scale = c.Has("scale") ? c.Real("scale") : 1 / std::sqrt(width);
  Tensor scores = b.Op("Mul", {b.Op("MatMul", {query, SwapLastTwo(b, key)}), scale});
  if (c.Flag("is_causal")) {
    const Tensor rows = b.Op("Unsqueeze", {b.Range(query.dims.at(query.rank() - 2)), Ints{1}});
    const Tensor later = b.Op("Less", {rows, b.Range(key.dims.at(key.rank() - 2))});
    scores = b.Op("Where", {later, kNever, scores});
  }
  if (c.Has("attn_mask")) {
    const Tensor mask = c.Get("attn_mask");
    scores = mask.dtype == Dtype::kBool ? b.Op("Where", {mask, scores, kNever})
                                        : b.Op("Add", {scores, b.Cast(mask, scores.dtype)});
  }
  Tensor weights = b.Op("Softmax", {scores}, {{"axis", -1}});
  if (c.Has("attn_mask")) {  // PyTorch gives zeros to a query whose keys are all masked.
    const Tensor unseeing = b.Op("Equal", {b.Op("ReduceMax", {scores, Ints{-1}}), kNever});
    weights = b.Op("Where", {unseeing, 0.0, weights});
  }
  return b.Op("MatMul", {weights, ForEachQueryHead(b, c, "value")});
}

constexpr Operation kProductOps[] = {
    {"linear", Linear},
    {"bilinear", Bilinear},
    {"matmul", Product, "other"},
    {"mm bmm", Product, "mat2"},
    {"mv", Product, "vec"},
    {"dot", Product, "tensor"},
    {"outer", Outer},
    {"addmm", AddProduct, "mat"},
    {"baddbmm", AddProduct, "batch"},
    {"einsum", Einsum},
    {"scaled_dot_product_attention", Attention},
};

}  // namespace

Operations ProductOps() { return kProductOps; }

}  // namespace podring::onnx

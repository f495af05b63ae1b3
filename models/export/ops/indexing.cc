// Operations that pick values by their places.
#include <algorithm>

#include "models/export/call.h"

namespace podring::onnx {
namespace {

Tensor Places(const Call& c, std::string_view name) { return c.Operand(name, Dtype::kInt64); }

Tensor Embedding(Builder& b, const Call& c) {
  return b.Op("Gather", {c.Get("weight"), Places(c, "indices")});
}

// As models/graph/lookups.h has it.
Tensor EmbeddingBag(Builder& b, const Call& c) {
  enum Mode : uint8_t { kSum, kMean };
  Require(c.Has("length"), "its bags differ in length");
  const Ints bags = {-1, c.Int("length")};
  const Tensor ids = b.Op("Reshape", {Places(c, "indices"), bags});
  const Tensor padding = b.Op("Equal", {ids, static_cast<double>(c.Int("padding_idx"))});
  const Tensor kept = b.Op("Unsqueeze", {b.Op("Not", {padding}), Ints{-1}});
  const Tensor shares = b.Cast(kept, Dtype::kFloat);
  const auto reduce = [&](std::string_view op, const Tensor& x) {
    return b.Op(op, {x, Ints{1}}, {{"keepdims", int64_t{0}}});
  };
  Tensor rows = b.Op("Gather", {c.Get("weight"), ids});
  if (c.Int("mode") > kMean) {
    const Tensor lowest = b.Op("Mul", {b.Op("Sub", {shares, 1.0}), 1e38});
    return b.Op("Mul",
                {reduce("ReduceMax", b.Op("Add", {rows, lowest})), reduce("ReduceMax", shares)});
  }
  if (c.Has("per_sample_weights")) {
    rows =
        b.Op("Mul", {rows, b.Op("Reshape", {c.Get("per_sample_weights"), Ints{-1, bags[1], 1}})});
  }
  Tensor sums = reduce("ReduceSum", b.Op("Mul", {rows, shares}));
  if (c.Int("mode") == kSum) return sums;
  return b.Op("Div", {sums, b.Op("Max", {reduce("ReduceSum", shares), 1.0})});
}

Tensor IndexSelect(Builder& b, const Call& c) {
  const Tensor places = b.Op("Reshape", {Places(c, "index"), Ints{-1}});
  return b.Op("Gather", {c.Self(), places}, {{"axis", c.Int("dim")}});
}

Tensor GatherElements(Builder& b, const Call& c) {
  return b.Op("GatherElements", {c.Self(), Places(c, "index")}, {{"axis", c.Int("dim")}});
}

// x[:, rows, columns]. The indices' dims stand where the indexed ones stood, if those are
// neighbours, and else first.
Tensor Index(Builder& b, const Call& c) {
  const Tensor x = c.Self();
  const Tensors given = c.List("indices");
  Ints indexed;
  Ints others;
  Tensors indices;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const bool has_index = axis < std::ssize(given) && !given[axis].name.empty();
    (has_index ? indexed : others).push_back(axis);
    if (!has_index) continue;
    Require(given[axis].dtype != Dtype::kBool && given[axis].dtype != Dtype::kUint8,
            "it selects by a mask");
    indices.push_back(b.Cast(given[axis], Dtype::kInt64));
  }
  if (indices.size() <= 1) return b.Op("Gather", {x, indices.at(0)}, {{"axis", indexed[0]}});

  const Dims result = c.dims();
  const int64_t index_rank = std::ssize(result) - std::ssize(others);
  const bool neighbours = indexed.back() - indexed.front() < std::ssize(indexed);
  const int64_t start = neighbours ? indexed.front() : 0;
  Dims broadcast;
  for (int64_t i = 0; i < index_rank; ++i) broadcast.push_back(result.at(start + i));
  for (Tensor& index : indices) index = b.Op("Unsqueeze", {b.Expand(index, broadcast), Ints{-1}});
  indexed.insert(indexed.end(), others.begin(), others.end());
  const Tensor picked = b.Op("GatherND", {b.Transpose(x, indexed), b.Concat(indices, -1)});
  Ints order = Sequence(0, std::ssize(result));
  if (index_rank > 0) {
    std::rotate(order.begin(), order.begin() + index_rank, order.begin() + index_rank + start);
  }
  return b.Transpose(picked, order);
}

Tensor OneHot(Builder& b, const Call& c) {
  Require(c.Int("num_classes") > 0, "it takes the number of classes from the values");
  return b.Op("Equal", {b.Op("Unsqueeze", {c.Self(), Ints{-1}}), b.Range({c.Int("num_classes")})});
}

Tensor Triangle(Builder& b, const Call& c) {
  return b.Op("Trilu", {c.Operand("self"), c.Operand("diagonal", Dtype::kInt64)},
              {{"upper", c.name() == "triu" ? 1 : 0}});
}

// Replaces an axis with two: the window, and the place within it.
Tensor Windows(Builder& b, const Tensor& x, int64_t axis, int64_t count, int64_t stride,
               int64_t size, int64_t dilation) {
  const Tensor starts = b.Op("Unsqueeze", {b.Op("Mul", {b.Range({count}), Ints{stride}}), Ints{1}});
  const Tensor places = b.Op("Add", {starts, b.Op("Mul", {b.Range({size}), Ints{dilation}})});
  return b.Op("Gather", {x, places}, {{"axis", axis}});
}

Tensor Unfold(Builder& b, const Call& c) {
  const Tensor x = c.Self();
  const int64_t axis = c.Axis("dimension", x.rank());
  Ints order = Sequence(0, x.rank() + 1);
  std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
  const int64_t count = c.dims().at(axis).Fixed();
  return b.Transpose(Windows(b, x, axis, count, c.Int("step"), c.Int("size"), 1), order);
}

Tensor Im2col(Builder& b, const Call& c) {
  const Dims image = c.Self().dims;
  Require(image.size() == 4, "its input is not a batch of images");
  const Ints padding = c.IntList("padding", 2);
  Tensor x = b.Op(
      "Pad", {c.Self(), Ints{0, 0, padding.at(0), padding.at(1), 0, 0, padding[0], padding[1]}});
  for (const int side : {1, 0}) {
    const int64_t size = c.IntList("kernel_size", 2).at(side);
    const int64_t dilation = c.IntList("dilation", 2).at(side);
    const int64_t stride = std::max<int64_t>(c.IntList("stride", 2).at(side), 1);
    const int64_t slack = image[2 + side].Fixed() + 2 * padding[side] - dilation * (size - 1) - 1;
    x = Windows(b, x, 2 + side, slack / stride + 1, stride, size, dilation);
  }
  return b.Reshape(b.Transpose(x, {0, 1, 3, 5, 2, 4}), c.dims());
}

constexpr Operation kIndexingOps[] = {
    {"embedding", Embedding},
    {"embedding_bag", EmbeddingBag},
    {"index_select", IndexSelect},
    {"gather", GatherElements},
    {"index", Index},
    {"one_hot", OneHot},
    {"triu tril", Triangle},
    {"unfold", Unfold, "", Operation::Result::kView},
    {"im2col", Im2col},
};

}  // namespace

Operations IndexingOps() { return kIndexingOps; }

}  // namespace podring::onnx

// Operations that rearrange, join, cut or pad tensors.
#include <algorithm>
#include <limits>

#include "models/export/call.h"

namespace podring::onnx {
namespace {

constexpr Size kLast = {std::numeric_limits<int64_t>::max()};
constexpr Size kBeforeFirst = {std::numeric_limits<int64_t>::min()};

// A change of type follows from the result's.
Tensor Same(Builder& /*b*/, const Call& c) { return c.Self(); }

Tensor Dropout(Builder& /*b*/, const Call& c) {
  Require(!c.Flag("train") || c.Real("p") == 0, "it is random even in evaluation");
  return c.Self();
}

Tensor Reshaped(Builder& b, const Call& c) {
  Require(c.Self().dtype == c.dtype(), "it reads a tensor's bits as another type");
  return b.Reshape(c.Self(), c.dims());
}

Tensor Expanded(Builder& b, const Call& c) { return b.Expand(c.Self(), c.dims()); }

Tensor Permute(Builder& b, const Call& c) {
  return b.Transpose(c.Self(), c.Axes("dims", c.Self().rank()));
}

// Swaps the last two dimensions, unless the call names others.
Tensor Swap(Builder& b, const Call& c) {
  const int64_t rank = c.Self().rank();
  if (rank < 2) return c.Self();
  const auto axis = [&](const char* name, const char* synonym, int64_t otherwise) {
    return c.Has(name) ? c.Axis(name, rank) : c.Has(synonym) ? c.Axis(synonym, rank) : otherwise;
  };
  Ints order = Sequence(0, rank);
  std::swap(order[axis("dim0", "axis0", rank - 2)], order[axis("dim1", "axis1", rank - 1)]);
  return b.Transpose(c.Self(), order);
}

Tensor ReverseDims(Builder& b, const Call& c) {
  Ints order = Sequence(0, c.Self().rank());
  std::ranges::reverse(order);
  return b.Transpose(c.Self(), order);
}

Tensor Movedim(Builder& b, const Call& c) {
  const int64_t rank = c.Self().rank();
  const Ints from = c.Axes("source", rank);
  const Ints to = c.Axes("destination", rank);
  Ints order(rank, -1);
  for (size_t i = 0; i < from.size(); ++i) order[to.at(i)] = from[i];
  for (const int64_t axis : Sequence(0, rank)) {
    if (std::ranges::count(from, axis) > 0) continue;
    order.at(std::ranges::find(order, -1) - order.begin()) = axis;
  }
  return b.Transpose(c.Self(), order);
}

Tensor Sliced(Builder& b, const Call& c) {
  return b.Slice(c.Self(), c.Int("dim"), c.Has("start") ? c.SizeOf("start") : Size(),
                 c.Has("end") ? c.SizeOf("end") : kLast, c.Int("step"));
}

Tensor Narrow(Builder& b, const Call& c) {
  const Tensor rest = b.Slice(c.Self(), c.Int("dim"), c.SizeOf("start"), kLast);
  return b.Slice(rest, c.Int("dim"), {}, c.SizeOf("length"));
}

Tensor Select(Builder& b, const Call& c) {
  return b.Op("Gather", {c.Self(), c.Operand("index", Dtype::kInt64)}, {{"axis", c.Int("dim")}});
}

// The results' dims say where the cuts are.
Tensors Split(Builder& b, const Call& c) {
  const Tensor x = c.Self();
  const int64_t axis = c.Axis("dim", x.rank());
  x.dims[axis].Fixed();  // Or else the number of parts could vary.
  const bool unbinds = c.name() == "unbind";
  Dims lengths;
  for (int i = 0; i < c.num_results(); ++i) {
    lengths.push_back(unbinds ? Size{1} : c.dims(i).at(axis));
  }
  Tensors parts = b.Op(c.num_results(), "Split", {x, b.Sizes(lengths)}, {{"axis", axis}});
  for (Tensor& part : parts) {
    if (unbinds) part = b.Op("Squeeze", {part, Ints{axis}});
  }
  return parts;
}

Tensor Join(Builder& b, const Call& c) {
  const int64_t axis = c.Axis("dim", std::ssize(c.dims()));
  Tensors parts;
  for (const Tensor& part : c.List("tensors")) {
    const Tensor cast = b.Cast(part, c.dtype());
    if (c.name() == "stack") {
      parts.push_back(b.Op("Unsqueeze", {cast, Ints{axis}}));
    } else if (part.dims != Dims{Size()}) {  // torch.cat skips an empty vector, whatever the rank.
      parts.push_back(cast);
    }
  }
  return b.Concat(parts, axis);
}

// The detail is the name of the counts' argument.
Tensor Tile(Builder& b, const Call& c) {
  const size_t rank = c.dims().size();
  const auto widened = [&](Dims dims) {
    if (dims.size() < rank) dims.insert(dims.begin(), rank - dims.size(), Size{1});
    return dims;
  };
  return b.Op("Tile", {b.Reshape(c.Self(), widened(c.Self().dims)),
                       b.Sizes(widened(c.SizeList(c.detail())))});
}

Tensor RepeatInterleave(Builder& b, const Call& c) {
  const Tensor x = c.Self();
  const int64_t after = c.Has("dim") ? c.Axis("dim", x.rank()) + 1 : x.rank();
  Dims counts(x.rank() + 1, Size{1});
  counts[after] = c.SizeOf("repeats");
  return b.Reshape(b.Op("Tile", {b.Op("Unsqueeze", {x, Ints{after}}), b.Sizes(counts)}), c.dims());
}

Tensor Flip(Builder& b, const Call& c) {
  Tensor x = c.Self();
  for (const int64_t axis : c.IntList("dims")) x = b.Slice(x, axis, {-1}, kBeforeFirst, -1);
  return x;
}

Tensor Roll(Builder& b, const Call& c) {
  const Dims dims = c.dims();
  const Ints axes = c.Axes("dims", std::ssize(dims));
  Require(!axes.empty(), "it rolls a flattened tensor");
  Tensor x = c.Self();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t length = std::max<int64_t>(dims[axes[i]].Fixed(), 1);
    const Size cut = {-(c.IntList("shifts").at(i) % length)};
    x = b.Concat({b.Slice(x, axes[i], cut, kLast), b.Slice(x, axes[i], {}, cut)}, axes[i]);
  }
  return x;
}

// PyTorch lists a pair for each dimension, from the last.
Tensor Pad(Builder& b, const Call& c) {
  const std::string_view mode = c.Has("mode") ? c.Text("mode") : c.detail();
  const Ints pairs = c.IntList(c.Has("pad") ? "pad" : "padding");
  Tensor x = c.Self();
  const int64_t rank = x.rank();
  Ints pads(2 * rank);
  for (int64_t i = 0; i < std::ssize(pairs) / 2; ++i) {
    const int64_t axis = rank - 1 - i;
    const int64_t before = pads.at(axis) = pairs[2 * i];
    const int64_t after = pads.at(rank + axis) = pairs[2 * i + 1];
    Require(mode == "constant" || std::min(before, after) >= 0, "it both crops and pads");
    if (mode != "circular") continue;
    x = b.Concat({b.Slice(x, axis, before > 0 ? Size{-before} : kLast, kLast), x,
                  b.Slice(x, axis, {}, {after})},
                 axis);
  }
  if (mode == "circular") return x;
  Inputs inputs = {b.Cast(x, c.working_dtype()), pads};
  if (c.Has("value")) inputs.emplace_back(c.Operand("value"));
  return b.Op("Pad", inputs, {{"mode", std::string(mode == "replicate" ? "edge" : mode)}});
}

// Views the input with these dims after a leading one, and puts them in this order.
Tensor Shuffled(Builder& b, const Call& c, Ints dims, const Ints& order) {
  dims.insert(dims.begin(), -1);
  return b.Reshape(b.Transpose(b.Op("Reshape", {c.Self(), dims}), order), c.dims());
}

int64_t FromEnd(const Dims& dims, size_t place) { return dims.at(dims.size() - place).Fixed(); }

Tensor PixelShuffle(Builder& b, const Call& c) {
  const Dims coarse = c.Self().dims;
  const int64_t factor = c.Int("upscale_factor");
  return Shuffled(b, c, {factor, factor, FromEnd(coarse, 2), FromEnd(coarse, 1)}, {0, 3, 1, 4, 2});
}

Tensor PixelUnshuffle(Builder& b, const Call& c) {
  const Dims coarse = c.dims();
  const int64_t factor = c.Int("downscale_factor");
  return Shuffled(b, c, {FromEnd(coarse, 2), factor, FromEnd(coarse, 1), factor}, {0, 2, 4, 1, 3});
}

Tensor ChannelShuffle(Builder& b, const Call& c) {
  // A size of 0 keeps the input's.
  const Tensor grouped = b.Op("Reshape", {c.Self(), Ints{0, 0, -1}});
  const int64_t channels = c.dims().at(1).Fixed();
  const int64_t groups = std::max<int64_t>(c.Int("groups"), 1);
  const Tensor split = b.Op("Reshape", {grouped, Ints{0, groups, channels / groups, -1}});
  return b.Reshape(b.Transpose(split, {0, 2, 1, 3}), c.dims());
}

constexpr Operation::Result kView = Operation::Result::kView;

constexpr Operation kShapeOps[] = {
    {"clone lift_fresh_copy _to_copy", Same},
    {"alias contiguous detach lift_fresh to type_as", Same, "", kView},
    {"dropout feature_dropout alpha_dropout feature_alpha_dropout", Dropout, "", kView},
    {"reshape reshape_as view view_as flatten unflatten ravel squeeze unsqueeze", Reshaped, "",
     kView},
    {"expand expand_as broadcast_to", Expanded, "", kView},
    {"permute", Permute, "", kView},
    {"transpose swapaxes swapdims t mT", Swap, "", kView},
    {"numpy_T", ReverseDims, "", kView},
    {"movedim moveaxis", Movedim, "", kView},
    {"slice", Sliced, "", kView},
    {"narrow", Narrow, "", kView},
    {"select", Select, "", kView},
    {"split split_with_sizes chunk unsafe_chunk unsafe_split unbind", Split, "", kView},
    {"cat concat concatenate stack", Join},
    {"repeat", Tile, "repeats"},
    {"tile", Tile, "dims"},
    {"repeat_interleave", RepeatInterleave},
    {"flip", Flip},
    {"roll", Roll},
    {"pad constant_pad_nd", Pad, "constant"},
    {"reflection_pad1d reflection_pad2d", Pad, "reflect"},
    {"replication_pad1d replication_pad2d", Pad, "replicate"},
    {"pixel_shuffle", PixelShuffle},
    {"pixel_unshuffle", PixelUnshuffle},
    {"channel_shuffle", ChannelShuffle},
};

}  // namespace

Operations ShapeOps() { return kShapeOps; }

}  // namespace podring::onnx

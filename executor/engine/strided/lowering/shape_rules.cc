// Calls that only rearrange values, or make constants.
#include <algorithm>
#include <limits>

#include "executor/engine/strided/lowering/rule.h"

namespace podring::strided {
namespace {

Views Same(Builder& /*b*/, const Call& c) { return {c.Self()}; }

Views Detach(Builder& /*b*/, const Call& c) { return {Detached(c.Self())}; }

// Every dtype is held as floats, so only a cast that changes values does anything.
Views Cast(Builder& b, const Call& c) {
  const DType from = c.TypeOf(c.proto().arguments(0));
  if (c.ResultType() == from || c.ResultType() == DType::kFloat32) return {c.Self()};
  if (c.ResultType() == DType::kBool) return {b.Equal(b.Equal(c.Self(), 0), 0)};
  Require(from != DType::kFloat32);
  return {c.Self()};
}

Views Reshape(Builder& b, const Call& c) { return {b.Reshape(c.Self(), c.Result())}; }

Views Expand(Builder& /*b*/, const Call& c) { return {Expanded(c.Self(), c.Result())}; }

Views Repeat(Builder& /*b*/, const Call& c) {
  const Extents result = c.Result();
  View x = c.Self();
  while (x.rank() < std::ssize(result)) x = Unsqueezed(x, 0);
  for (size_t axis = 0; axis < result.size(); ++axis) {
    Dim& dim = x.dims[axis];
    const Extent own = ExtentOf(dim);
    const Extent times = {.size = result[axis].size / own.size,
                          .batch = result[axis].batch && !own.batch};
    const Dim copies = Expanded({}, {times}).dims[0];
    dim.insert(dim.begin(), copies.begin(), copies.end());
  }
  return {x};
}

Views Permute(Builder& /*b*/, const Call& c) {
  const View x = c.Self();
  if (c.Is({"t", "mT"})) return {Transposed(x, -1, -2)};
  if (c.Is({"transpose"}))
    return {Transposed(x, c.Axis("dim0", x.rank()), c.Axis("dim1", x.rank()))};
  return {Permuted(x, c.Axes("dims", x.rank()))};
}

Views Slice(Builder& b, const Call& c) {
  const View x = c.Self();
  const int axis = c.Axis("dim", x.rank());
  int64_t first = c.Has("start") ? c.Integer("start") : 0;
  const int64_t step = c.Has("step") ? c.Integer("step") : 1;
  if (ExtentOf(x.dim(axis)).batch) {
    const bool to_end = !c.Has("length") &&
                        (!c.Has("end") || c.Integer("end") == std::numeric_limits<int64_t>::max());
    Require(first == 0 && step == 1 && to_end);
    return {x};
  }
  if (first < 0) first = std::max<int64_t>(first + x.size(axis), 0);
  return {b.Slice(x, axis, first, c.Result().at(axis).size, step)};
}

Views Select(Builder& b, const Call& c) {
  const View x = c.Self();
  const int axis = c.Axis("dim", x.rank());
  const int64_t index = c.Integer("index");
  return {Selected(b.Plain(x, axis), axis, index < 0 ? index + x.size(axis) : index)};
}

Views Split(Builder& b, const Call& c) {
  const int axis = c.Axis("dim", c.Self().rank());
  const View x = b.Plain(c.Self(), axis);
  Views parts;
  int64_t first = 0;
  for (int i = 0; i < c.proto().results_size(); ++i) {
    const int64_t count = c.Is({"unbind"}) ? 1 : c.Result(i).at(axis).size;
    parts.push_back(c.Is({"unbind"}) ? Selected(x, axis, i) : Sliced(x, axis, first, count));
    first += count;
  }
  return parts;
}

Views Unfold(Builder& b, const Call& c) {
  const View x = c.Self();
  return {b.Unfold(x, c.Axis("dimension", x.rank()), c.Integer("size"), c.Integer("step"))};
}

Views Join(Builder& b, const Call& c) {
  const auto rank = static_cast<int>(c.Result().size());
  const int axis = c.Axis("dim", rank);
  Views parts = c.Tensors("tensors");
  for (View& part : parts) {
    Require(part.rank() == rank - (c.Is({"stack"}) ? 1 : 0));
    if (c.Is({"stack"})) part = Unsqueezed(part, axis);
  }
  return {b.Join(parts, axis)};
}

// For the modes that repeat the values at the edges, or wrap around.
View PadWithItself(Builder& b, const View& x, int axis, int64_t before, int64_t after, bool wraps) {
  const View plain = b.Plain(x, axis);
  const auto border = [&](int64_t size, bool from_start) {
    const int64_t taken = wraps ? size : 1;
    Extents extents = x.extents();
    extents[axis].size = size;
    return Expanded(Sliced(plain, axis, from_start ? 0 : x.size(axis) - taken, taken), extents);
  };
  Require(before >= 0 && after >= 0);
  Views parts = {plain};
  if (before > 0) parts.insert(parts.begin(), border(before, /*from_start=*/!wraps));
  if (after > 0) parts.push_back(border(after, /*from_start=*/wraps));
  return b.Join(parts, axis);
}

View Reflect(Builder& b, const View& x, int axis, int64_t before, int64_t after) {
  const int64_t last = x.size(axis) - 1;
  Require(std::min(before, after) >= 0 && std::max(before, after) <= last);
  Resampling outputs;
  for (int64_t i = -before; i <= last + after; ++i) {
    outputs.push_back({{.index = i > last ? 2 * last - i : std::abs(i)}});
  }
  return b.Resample(x, axis, std::move(outputs));
}

Views Pad(Builder& b, const Call& c) {
  const std::vector<int64_t> sizes = c.Integers("pad");
  const std::string mode = c.Has("mode") ? c.Arg("mode").text() : "constant";
  const auto value = static_cast<float>(c.Has("value") ? c.Number("value") : 0);
  View x = c.Self();
  Require(std::ssize(sizes) <= 2 * x.rank());
  for (int i = 0; i + 1 < std::ssize(sizes); i += 2) {
    const int axis = x.rank() - 1 - i / 2;
    x = mode == "constant"  ? b.Pad(x, axis, sizes[i], sizes[i + 1], value)
        : mode == "reflect" ? Reflect(b, x, axis, sizes[i], sizes[i + 1])
                            : PadWithItself(b, x, axis, sizes[i], sizes[i + 1], mode == "circular");
  }
  return {x};
}

Views Full(Builder& b, const Call& c) {
  const std::string_view name = BaseName(c.proto());
  double value = name.find("ones") != name.npos ? 1 : 0;
  if (c.Has("fill_value")) value = c.Number("fill_value");
  if (c.Has("s")) value = c.Number("s");
  Require(c.ResultType() == DType::kFloat32 || value == 0 || value == 1);
  return {Expanded(b.Constant(value), c.Result())};
}

constexpr Rule kShapeRules[] = {
    {"alias contiguous", Same, Rule::kViews},
    {"clone lift_fresh_copy", Same, Rule::kCopies},
    {"detach", Detach, Rule::kViews},
    {"to _to_copy type_as", Cast, Rule::kViews},
    {"reshape reshape_as flatten unflatten squeeze unsqueeze", Reshape, Rule::kViews},
    {"expand expand_as broadcast_to", Expand, Rule::kViews},
    {"repeat", Repeat, Rule::kCopies},
    {"permute transpose t mT", Permute, Rule::kViews},
    {"slice narrow", Slice, Rule::kViews},
    {"select", Select, Rule::kViews},
    {"split split_with_sizes chunk unbind", Split, Rule::kViews},
    {"unfold", Unfold, Rule::kViews},
    {"cat concat concatenate stack", Join, Rule::kCopies},
    {"pad constant_pad_nd", Pad, Rule::kCopies},
    {"zeros ones full scalar_tensor new_zeros new_ones new_full zeros_like ones_like full_like "
     "empty new_empty empty_like",
     Full, Rule::kCopies},
};

}  // namespace

std::span<const Rule> ShapeRules() { return kShapeRules; }

}  // namespace podring::strided

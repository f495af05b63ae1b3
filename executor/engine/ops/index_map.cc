#include "executor/engine/ops/index_map.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <ranges>

namespace podring::tuned {
namespace {

using MapDims = IndexMap::Dims;

int64_t ProductOf(const MapDims& dims, int64_t first, int64_t end) {
  return CountOf(absl::MakeConstSpan(dims).subspan(first, end - first));
}

// Walks `dims` row-major, moving through the source by `strides`.
IndexMap Strided(const IndexMap& source, const MapDims& dims, const MapDims& strides) {
  IndexMap result = IndexMap::Identity(dims);
  for (int32_t& at : result.at) {
    int64_t place = 0;
    for (int64_t axis = result.rank(), rest = at; axis-- > 0; rest /= dims[axis]) {
      place += rest % dims[axis] * strides[axis];
    }
    at = source.at[place];
  }
  return result;
}

// Takes what lies at the `indices` of neighbouring axes, from `axis` on. They have equal dims.
std::optional<IndexMap> Indexed(IndexMap source, int64_t axis, std::span<const Integers> indices) {
  const int64_t end = axis + std::ssize(indices);
  if (indices.empty() || end > source.rank()) return std::nullopt;
  std::vector<int64_t> flat(indices[0].map.size());
  for (int64_t length = 0; const Integers& index : indices) {
    length = source.dims[axis + (&index - indices.data())];
    if (index.map.dims != indices[0].map.dims) return std::nullopt;
    for (int64_t i = 0; i < std::ssize(flat); ++i) {
      if (index[i] < -length || index[i] >= length) return std::nullopt;
      flat[i] = flat[i] * length + (index[i] + length) % length;
    }
  }
  source.dims[axis] = ProductOf(source.dims, axis, end);
  source.dims.erase(source.dims.begin() + axis + 1, source.dims.begin() + end);
  return source.Take(axis, flat);
}

std::optional<IndexMap> Picked(const Model& model, const proto::Call& call,
                               const IndexMap& source) {
  std::vector<Integers> indices;
  std::optional<int64_t> axis = 0;
  if (!IsOneOf(call, {"index"})) {
    axis = AxisOf(ArgumentOf(call, "dim"), source.rank());
    if (auto index = IntegersOf(model, ArgumentOf(call, "index"))) indices.push_back(*index);
  }
  for (const proto::Argument& item : ArgumentOf(call, "indices").list().items()) {
    if (item.kind_case() == proto::Argument::KIND_NOT_SET && indices.empty()) {
      ++*axis;
      continue;
    }
    std::optional<Integers> index = IntegersOf(model, item);
    if (!index) return std::nullopt;
    indices.push_back(*std::move(index));
  }
  return axis ? Indexed(source, *axis, indices) : std::nullopt;
}

std::optional<IndexMap> Permuted(const proto::Call& call, const IndexMap& source) {
  const int64_t rank = source.rank();
  MapDims order(rank);
  std::iota(order.begin(), order.end(), 0);
  const MapDims axes = order;
  if (IsOneOf(call, {"permute"})) {
    order.clear();
    for (const auto& item : ArgumentOf(call, "dims").list().items()) {
      order.push_back(AxisOf(item, rank).value_or(-1));
    }
  } else if (IsOneOf(call, {"transpose"})) {
    const std::optional<int64_t> one = AxisOf(ArgumentOf(call, "dim0"), rank);
    const std::optional<int64_t> other = AxisOf(ArgumentOf(call, "dim1"), rank);
    if (!one || !other) return std::nullopt;
    std::swap(order[*one], order[*other]);
  } else if (rank >= 2) {
    std::swap(order[rank - 2], order[rank - 1]);
  }
  if (!std::ranges::is_permutation(order, axes)) return std::nullopt;
  return source.Permute(order);
}

std::optional<IndexMap> Sliced(const proto::Call& call, int result, const IndexMap& source) {
  const std::optional<int64_t> axis = AxisOf(ArgumentOf(call, "dim"), source.rank());
  if (!axis) return std::nullopt;
  const auto length_of = [&](int i) -> int64_t {
    if (IsOneOf(call, {"unbind"})) return 1;
    return *axis < call.results(i).dims_size() ? SizeAt(call.results(i).dims(*axis), 1) : 0;
  };
  int64_t first = 0;
  for (int i = 0; i < result; ++i) first += length_of(i);
  if (const auto& start = ArgumentOf(call, "start"); start.kind_case() != start.KIND_NOT_SET) {
    if (!IntegerOf(start)) return std::nullopt;
    first = *IntegerOf(start);
    if (first < 0) first = std::max<int64_t>(first + source.dims[*axis], 0);
  }
  const proto::Argument& stride = ArgumentOf(call, "step");
  const int64_t step = stride.name().empty() ? 1 : IntegerOf(stride).value_or(0);
  const int64_t count = length_of(result);
  if (step < 1 || step > kMaxMappedValues || count < 1 ||
      first >= source.dims[*axis] - (count - 1) * step) {
    return std::nullopt;
  }
  return source.Slice(*axis, first, count, step);
}

// The rows and then the columns of a matrix's triangle.
std::vector<int64_t> TriangleIndices(const proto::Call& call) {
  const auto number = [&](const char* name) {
    return IntegerOf(ArgumentOf(call, name)).value_or(0);
  };
  const bool upper = IsOneOf(call, {"triu_indices"});
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;
  for (int64_t i = 0; i < CountOf({number("row"), number("col")}) && i < 4 * kMaxMappedValues;
       ++i) {
    const int64_t diagonal = i % number("col") - i / number("col");
    if (upper ? diagonal < number("offset") : diagonal > number("offset")) continue;
    rows.push_back(i / number("col"));
    columns.push_back(i % number("col"));
  }
  rows.insert(rows.end(), columns.begin(), columns.end());
  return rows;
}

}  // namespace

IndexMap IndexMap::Identity(const Dims& dims) {
  IndexMap map = {.dims = dims, .at = std::vector<int32_t>(CountOf(dims))};
  std::iota(map.at.begin(), map.at.end(), 0);
  return map;
}

bool IndexMap::IsIdentity() const { return std::ranges::equal(at, std::views::iota(0, size())); }

IndexMap IndexMap::Take(int64_t axis, std::span<const int64_t> indices) const {
  IndexMap result = {.dims = dims};
  result.dims[axis] = std::ssize(indices);
  const int64_t inner = ProductOf(dims, axis + 1, rank());
  for (int64_t first = 0; first < size(); first += dims[axis] * inner) {
    for (const int64_t index : indices) {
      const auto run = at.begin() + first + index * inner;
      result.at.insert(result.at.end(), run, run + inner);
    }
  }
  return result;
}

IndexMap IndexMap::Slice(int64_t axis, int64_t first, int64_t count, int64_t step) const {
  std::vector<int64_t> indices(count);
  for (int64_t i = 0; i < count; ++i) indices[i] = first + i * step;
  return Take(axis, indices);
}

IndexMap IndexMap::Permute(std::span<const int64_t> order) const {
  Dims permuted;
  Dims strides;
  for (const int64_t axis : order) {
    permuted.push_back(dims[axis]);
    strides.push_back(ProductOf(dims, axis + 1, rank()));
  }
  return Strided(*this, permuted, strides);
}

std::optional<IndexMap> IndexMap::Broadcast(const Dims& to) const {
  const int64_t added = std::ssize(to) - rank();
  if (added < 0 || CountOf(to) > 8 * kMaxMappedValues) return std::nullopt;
  Dims strides(to.size());
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (dims[axis] == 1) continue;
    if (dims[axis] != to[added + axis]) return std::nullopt;
    strides[added + axis] = ProductOf(dims, axis + 1, rank());
  }
  return Strided(*this, to, strides);
}

std::optional<IndexMap::Dims> MappedDims(const proto::Value& value) {
  const MapDims dims = DimsAt(value, 1);
  const bool regular = SampleDims(value) || dims == DimsAt(value, 2);
  const int64_t size = CountOf(dims);
  return regular && size >= 1 && size <= kMaxMappedValues ? std::optional(dims) : std::nullopt;
}

std::optional<int64_t> AxisOf(const proto::Argument& argument, int64_t rank) {
  const std::optional<int64_t> axis = IntegerOf(argument);
  if (!axis || *axis < -rank || *axis >= rank) return std::nullopt;
  return (*axis + rank) % rank;
}

bool KeepsOrder(const proto::Call& call) {
  if (IsOneOf(call, {"dropout", "feature_dropout"})) {
    return !ArgumentOf(call, "train").flag() || NumberOf(ArgumentOf(call, "p")) == 0;
  }
  return IsOneOf(call, {"alias", "clone", "contiguous", "flatten", "lift_fresh_copy", "reshape",
                        "reshape_as", "squeeze", "to", "unflatten", "unsqueeze"});
}

std::optional<IndexMap> ViewOf(const Model& model, const proto::Call& call, int result,
                               const IndexMap& source) {
  const std::optional<MapDims> dims = MappedDims(call.results(result));
  if (!dims) return std::nullopt;
  std::optional<IndexMap> view;
  if (KeepsOrder(call)) {
    view = source;
  } else if (IsOneOf(call, {"expand", "expand_as", "broadcast_to"})) {
    view = source.Broadcast(*dims);
  } else if (IsOneOf(call, {"permute", "transpose", "t", "mT"})) {
    view = Permuted(call, source);
  } else if (IsOneOf(call, {"slice", "narrow", "split", "split_with_sizes", "chunk", "unbind"})) {
    view = Sliced(call, result, source);
  } else if (IsOneOf(call, {"select", "index", "index_select"})) {
    view = Picked(model, call, source);
  }
  if (!view || view->size() != CountOf(*dims)) return std::nullopt;
  view->dims = *dims;
  return view;
}

std::optional<Integers> IntegersOf(const Model& model, const proto::Argument& argument) {
  if (const std::optional<int64_t> number = IntegerOf(argument)) {
    return Integers{.map = IndexMap::Identity({}), .array = {*number}};
  }
  if (const Variable* variable = model.Find(argument.variable())) {
    const proto::Variable& declared = model.declaration(*variable);
    if (declared.dtype() != kInt64 || CountOf(variable->dims) > kMaxMappedValues)
      return std::nullopt;
    Integers integers = {.map = IndexMap::Identity(variable->dims)};
    integers.array.resize(integers.map.size());
    std::memcpy(integers.array.data(), declared.data().data(), declared.data().size());
    return integers;
  }
  if (!argument.has_value() || model.writer(argument.value()) < 0) return std::nullopt;
  const proto::Value& value = model.value(argument.value());
  const proto::Call& call = model.call(model.writer(value.id()));
  const std::optional<MapDims> dims = MappedDims(value);
  if (!call.invariant() || value.dtype() != kInt64 || !dims || call.arguments().empty()) {
    return std::nullopt;
  }

  Integers integers = {.map = IndexMap::Identity(*dims)};
  if (IsOneOf(call, {"triu_indices", "tril_indices"})) {
    integers.array = TriangleIndices(call);
  } else if (call.op() == "aten::arange" && !SampleDims(value)) {
    integers.array.assign(integers.map.at.begin(), integers.map.at.end());
  } else if (std::optional<Integers> source = IntegersOf(model, call.arguments(0))) {
    if (IsOneOf(call, {"detach"})) return source;
    const auto result = std::ranges::find(call.results(), value.id(), &proto::Value::id);
    const std::optional<IndexMap> view =
        ViewOf(model, call, static_cast<int>(result - call.results().begin()), source->map);
    if (view) return Integers{.map = *view, .array = std::move(source->array)};
  }
  return integers.array.size() == integers.map.at.size() ? std::optional(integers) : std::nullopt;
}

}  // namespace podring::tuned

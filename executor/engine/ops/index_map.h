// Slices, transposes, broadcasts and other views, worked out once as a table of indices.
//
// Every tensor here is seen at a batch of one.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "models/graph/model.h"

namespace podring::tuned {

// The most values that a map is made for. Larger ones would not stay in the cache.
inline constexpr int64_t kMaxMappedValues = 1 << 15;

// A tensor whose values are some of an array's: its i-th, row-major, is the array's at[i].
struct IndexMap {
  using Dims = std::vector<int64_t>;

  static IndexMap Identity(const Dims& dims);

  int64_t size() const { return std::ssize(at); }
  int64_t rank() const { return std::ssize(dims); }
  bool IsIdentity() const;

  // The other axes stay as they are.
  IndexMap Take(int64_t axis, std::span<const int64_t> indices) const;
  IndexMap Slice(int64_t axis, int64_t first, int64_t count, int64_t step = 1) const;
  IndexMap Permute(std::span<const int64_t> order) const;
  // As NumPy does. None if the dims do not agree.
  std::optional<IndexMap> Broadcast(const Dims& to) const;

  Dims dims;
  std::vector<int32_t> at;
};

// None unless the value is a batch or has fixed dims, and has from 1 to kMaxMappedValues values.
std::optional<IndexMap::Dims> MappedDims(const proto::Value& value);

// From the front. None unless the argument is one of `rank` axes.
std::optional<int64_t> AxisOf(const proto::Argument& argument, int64_t rank);

// Whether the call's result has its first argument's values in their order, unless it casts them.
bool KeepsOrder(const proto::Call& call);

// The map of one of a call's results, given that of its first argument. None unless it is a view,
// or picks values by constant indices.
std::optional<IndexMap> ViewOf(const Model& model, const proto::Call& call, int result,
                               const IndexMap& source);

struct Integers {
  IndexMap map;
  std::vector<int64_t> array;

  int64_t operator[](int64_t i) const { return array[map.at[i]]; }
};

// None unless the argument is an integer or a tensor of them that is known before any batch is.
std::optional<Integers> IntegersOf(const Model& model, const proto::Argument& argument);

}  // namespace podring::tuned

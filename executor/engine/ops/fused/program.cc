#include "executor/engine/ops/fused/program.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <map>
#include <string>

namespace podring::tuned {
namespace {

using kernels::Instruction;

Program::View Spread(const Program::View& x, const Program::Dims& dims) {
  std::optional<IndexMap> map = x.map.Broadcast(dims);
  Program::Require(map.has_value());
  return {.slot = x.slot, .map = *std::move(map)};
}

// With the `wanted` axes, which include its own, in their order and at these lengths.
Program::View Arranged(Program::View x, std::string own, std::string_view wanted,
                       const std::map<char, int64_t>& lengths) {
  Program::Dims order;
  Program::Dims dims;
  for (const char axis : wanted) {
    if (!absl::StrContains(own, axis)) {
      own += axis;
      x.map.dims.push_back(1);
    }
    order.push_back(static_cast<int64_t>(own.find(axis)));
    dims.push_back(lengths.at(axis));
  }
  Program::Require(own.size() == wanted.size());  // No axis comes twice.
  x.map = x.map.Permute(order);
  return Spread(x, dims);
}

}  // namespace

Program::View Program::Add(Slot slot, const Dims& dims) {
  slot.size = CountOf(dims);
  Require(slot.size >= 1 && slot.size <= kMaxMappedValues);
  slots.push_back(std::move(slot));
  return {.slot = static_cast<int>(slots.size()) - 1, .map = IndexMap::Identity(dims)};
}

Program::View Program::Number(double value) {
  return Add({.constant = {static_cast<float>(value)}}, {});
}

Program::View Program::Unary(Code code, const View& x, kernels::Activation activation) {
  const Instruction instruction = {.code = code, .activation = activation, .count = x.map.size()};
  return steps.emplace_back(instruction, x, x, Add({}, x.map.dims)).out;
}

Program::View Program::Binary(Code code, const View& x, const View& y) {
  Dims dims = (x.map.rank() >= y.map.rank() ? x : y).map.dims;
  const Dims& shorter = (x.map.rank() >= y.map.rank() ? y : x).map.dims;
  std::transform(shorter.rbegin(), shorter.rend(), dims.rbegin(), dims.rbegin(), std::ranges::max);
  const View out = Add({}, dims);
  steps.emplace_back(Instruction{.code = code, .count = out.map.size()}, Spread(x, dims),
                     Spread(y, dims), out);
  return out;
}

Program::View Program::Reduce(Code code, const View& x, std::span<const int64_t> axes) {
  Dims order;
  Dims dims = x.map.dims;
  for (int64_t axis = 0; axis < x.map.rank(); ++axis) {
    std::ranges::count(axes, axis) == 0 ? order.push_back(axis) : void(dims[axis] = 1);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  Require(std::ssize(order) == x.map.rank());
  const View terms = {.slot = x.slot, .map = x.map.Permute(order)};
  const View out = Add({}, dims);
  steps.emplace_back(
      Instruction{.code = code, .count = out.map.size(), .terms = x.map.size() / out.map.size()},
      terms, terms, out);
  return out;
}

Program::View Program::Contract(const View& x, std::string_view x_axes, const View& y,
                                std::string_view y_axes, std::string_view result_axes) {
  Require(std::ssize(x_axes) == x.map.rank() && std::ssize(y_axes) == y.map.rank());
  std::map<char, int64_t> lengths;
  for (size_t i = 0; i < x_axes.size(); ++i) lengths[x_axes[i]] = x.map.dims[i];
  for (size_t i = 0; i < y_axes.size(); ++i) {
    lengths[y_axes[i]] = std::max(lengths[y_axes[i]], y.map.dims[i]);
  }
  std::string shared;
  std::string rows;
  std::string columns;
  std::string terms;
  for (const auto& [axis, length] : lengths) {
    const bool in_x = absl::StrContains(x_axes, axis);
    const bool in_y = absl::StrContains(y_axes, axis);
    (!absl::StrContains(result_axes, axis) ? terms
     : !in_y                               ? rows
     : !in_x                               ? columns
                                           : shared) += axis;
  }
  const auto dims_of = [&](std::string_view axes) {
    Dims dims;
    for (const char axis : axes) dims.push_back(lengths.contains(axis) ? lengths.at(axis) : 0);
    return dims;
  };
  const View out = Add({}, dims_of(result_axes));
  steps.emplace_back(Instruction{.code = Instruction::kProduct,
                                 .count = CountOf(dims_of(shared)),
                                 .terms = CountOf(dims_of(terms)),
                                 .rows = CountOf(dims_of(rows)),
                                 .columns = CountOf(dims_of(columns))},
                     Arranged(x, std::string(x_axes), shared + rows + terms, lengths),
                     Arranged(y, std::string(y_axes), shared + terms + columns, lengths),
                     Arranged(out, std::string(result_axes), shared + rows + columns, lengths));
  return out;
}

void Program::Copy(const View& from, const View& to) {
  Require(from.map.size() == to.map.size());
  steps.emplace_back(Instruction{.code = Instruction::kActivation, .count = to.map.size()}, from,
                     from, to);
}

}  // namespace podring::tuned

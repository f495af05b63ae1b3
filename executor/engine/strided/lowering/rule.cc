#include "executor/engine/strided/lowering/rule.h"

#include <algorithm>

namespace podring::strided {

Extents ExtentsOf(const proto::Value& value) {
  Extents extents;
  for (const proto::Size& size : value.dims()) {
    const bool batch = size.per_sample() != 0;
    Require(batch ? size.fixed() == 0 && size.per_sample() > 0 : size.fixed() > 0);
    extents.push_back({.size = SizeAt(size, 1), .batch = batch});
  }
  Require(!value.dtype().empty() && std::ranges::count(extents, true, &Extent::batch) <= 1);
  return extents;
}

std::vector<WeightedInput> MeanOf(Range inputs, int64_t divisor) {
  Require(!inputs.empty());
  std::vector<WeightedInput> terms;
  for (int64_t i = inputs.begin; i < inputs.end; ++i) {
    terms.push_back({.index = i, .weight = 1 / static_cast<float>(divisor)});
  }
  return terms;
}

Views Call::Tensors(std::string_view name) const {
  if (!Arg(name).has_list()) return {Tensor(name)};
  Views views;
  for (const proto::Argument& item : Arg(name).list().items()) views.push_back(read_(item));
  Require(!views.empty());
  return views;
}

double Call::Number(std::string_view name) const {
  if (Arg(name).has_flag()) return Arg(name).flag() ? 1 : 0;
  Require(NumberOf(Arg(name)).has_value());
  return *NumberOf(Arg(name));
}

int64_t Call::Integer(std::string_view name) const {
  const std::vector<int64_t> integers = Integers(name);
  Require(integers.size() == 1);
  return integers[0];
}

std::vector<int64_t> Call::Integers(std::string_view name) const {
  std::vector<int64_t> integers;
  const auto add = [&](const proto::Argument& argument) {
    Require(IntegerOf(argument).has_value());
    integers.push_back(*IntegerOf(argument));
  };
  if (!Arg(name).has_list()) add(Arg(name));
  std::ranges::for_each(Arg(name).list().items(), add);
  return integers;
}

std::vector<int> Call::Axes(std::string_view name, int rank) const {
  std::vector<int> axes;
  for (const int64_t axis : Integers(name)) {
    Require(axis >= -rank && axis < rank);
    axes.push_back(static_cast<int>((axis + rank) % rank));
  }
  Require(!axes.empty());
  return axes;
}

DType Call::TypeOf(const proto::Argument& argument) const {
  if (argument.has_value()) return ParseDType(model_.value(argument.value()).dtype());
  const Variable* variable = model_.Find(argument.variable());
  return variable != nullptr ? ParseDType(model_.declaration(*variable).dtype()) : DType::kUnknown;
}

}  // namespace podring::strided

#include "models/graph/program.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>

namespace podring {
namespace {

struct Dtype {
  std::string_view name;
  int bytes = 0;
  int scalar_type = -1;
};

template <typename Key>
Dtype FindDtype(Key key, Key Dtype::* field) {
  constexpr auto kDtypes = std::to_array<Dtype>({{"U8", 1, 0},
                                                 {"I8", 1, 1},
                                                 {"I16", 2, 2},
                                                 {"I32", 4, 3},
                                                 {"I64", 8, 4},
                                                 {"F16", 2, 5},
                                                 {"F32", 4, 6},
                                                 {"F64", 8, 7},
                                                 {"C64", 8, 9},
                                                 {"BOOL", 1, 11},
                                                 {"BF16", 2, 15}});
  const auto* found = std::ranges::find(kDtypes, key, field);
  return found == kDtypes.end() ? Dtype() : *found;
}

void Visit(const proto::Argument& argument, absl::FunctionRef<void(const proto::Argument&)> visit) {
  if (!argument.has_list()) return visit(argument);
  for (const proto::Argument& item : argument.list().items()) Visit(item, visit);
}

void Edit(proto::Argument& argument, absl::FunctionRef<void(proto::Argument&)> edit) {
  if (!argument.has_list()) return edit(argument);
  for (proto::Argument& item : *argument.mutable_list()->mutable_items()) Edit(item, edit);
}

}  // namespace

int64_t DtypeBytes(std::string_view dtype) { return FindDtype(dtype, &Dtype::name).bytes; }

int ScalarTypeNumber(std::string_view dtype) { return FindDtype(dtype, &Dtype::name).scalar_type; }

std::string_view DtypeOfScalarType(int number) {
  return FindDtype(number, &Dtype::scalar_type).name;
}

int64_t CountOf(absl::Span<const int64_t> dims) {
  constexpr int64_t kMost = (int64_t{1} << 31) - 1;
  int64_t count = 1;
  for (const int64_t dim : dims) {
    if (dim < 0) return kMost;
    count = std::min(count * std::min(dim, kMost), kMost);
  }
  return count;
}

std::vector<int64_t> DimsAt(const proto::Value& value, int64_t batch) {
  std::vector<int64_t> dims(value.dims_size());
  std::ranges::transform(value.dims(), dims.begin(),
                         [&](const proto::Size& size) { return SizeAt(size, batch); });
  return dims;
}

std::optional<std::vector<int64_t>> SampleDims(const proto::Value& value) {
  if (value.dims().empty() || value.dims(0).fixed() != 0 || value.dims(0).per_sample() != 1) {
    return std::nullopt;
  }
  std::vector<int64_t> dims;
  for (int i = 1; i < value.dims_size(); ++i) {
    if (value.dims(i).per_sample() != 0) return std::nullopt;
    dims.push_back(value.dims(i).fixed());
  }
  return dims;
}

proto::Value BatchValue(std::string_view dtype, absl::Span<const int64_t> sample_dims) {
  proto::Value value;
  value.set_dtype(dtype);
  value.add_dims()->set_per_sample(1);
  for (const int64_t dim : sample_dims) value.add_dims()->set_fixed(dim);
  return value;
}

Shape ShapeOfDims(absl::Span<const int64_t> dims) {
  const auto count = [&](size_t first, size_t size) {
    return static_cast<int>(CountOf(dims.subspan(first, size)));
  };
  if (dims.size() == 2) return {.channels = count(0, 1), .width = count(1, 1)};
  if (dims.size() != 3) return {.channels = count(0, dims.size())};
  return {.channels = count(0, 1), .height = count(1, 1), .width = count(2, 1)};
}

void ForEachArgument(const proto::Call& call,
                     absl::FunctionRef<void(const proto::Argument&)> visit) {
  for (const proto::Argument& argument : call.arguments()) Visit(argument, visit);
}

void ForEachArgument(proto::Call* call, absl::FunctionRef<void(proto::Argument&)> visit) {
  for (proto::Argument& argument : *call->mutable_arguments()) Edit(argument, visit);
}

std::vector<int> ValuesRead(const proto::Call& call) {
  std::vector<int> ids;
  ForEachArgument(call, [&](const proto::Argument& argument) {
    if (argument.has_value()) ids.push_back(argument.value());
  });
  return ids;
}

const proto::Argument& ArgumentOf(const proto::Call& call, std::string_view name) {
  const auto found = std::ranges::find(call.arguments(), name, &proto::Argument::name);
  return found == call.arguments().end() ? proto::Argument::default_instance() : *found;
}

std::string_view BaseName(const proto::Call& call) {
  std::string_view name = call.op();
  name.remove_prefix(name.rfind(':') + 1);
  return name.substr(0, name.find('.'));
}

std::string Describe(const proto::Call& call) {
  return call.module().empty() ? call.op() : absl::StrCat(call.module(), " (", call.op(), ")");
}

}  // namespace podring

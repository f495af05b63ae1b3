#include "common/tensor_type.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>

namespace podring {
namespace {

struct DTypeFacts {
  DType dtype = DType::kUnknown;
  std::string_view name;
  int bytes = 0;
};

template <typename Key>
DTypeFacts FindDType(Key key, Key DTypeFacts::* field) {
  using enum DType;
  static constexpr auto kAll = std::to_array<DTypeFacts>({{kUInt8, "U8", 1},
                                                          {kFloat32, "F32", 4},
                                                          {kInt32, "I32", 4},
                                                          {kInt64, "I64", 8},
                                                          {kInt8, "I8", 1},
                                                          {kInt16, "I16", 2},
                                                          {kFloat16, "F16", 2},
                                                          {kFloat64, "F64", 8},
                                                          {kComplex64, "C64", 8},
                                                          {kBool, "BOOL", 1},
                                                          {kBFloat16, "BF16", 2}});
  const auto* found = std::ranges::find(kAll, key, field);
  return found == kAll.end() ? DTypeFacts() : *found;
}

}  // namespace

DType ParseDType(std::string_view name) { return FindDType(name, &DTypeFacts::name).dtype; }
std::string_view NameOf(DType dtype) { return FindDType(dtype, &DTypeFacts::dtype).name; }
int64_t SizeOf(DType dtype) { return FindDType(dtype, &DTypeFacts::dtype).bytes; }

int64_t CountOf(absl::Span<const int64_t> dims) {
  constexpr int64_t kMost = (int64_t{1} << 31) - 1;
  int64_t count = 1;
  for (const int64_t dim : dims) {
    if (dim < 0) return kMost;
    count = std::min(count * std::min(dim, kMost), kMost);
  }
  return count;
}

Shape ShapeOfDims(absl::Span<const int64_t> dims) {
  const auto count = [&](size_t first, size_t size) {
    return static_cast<int>(CountOf(dims.subspan(first, size)));
  };
  if (dims.size() == 2) return {.channels = count(0, 1), .width = count(1, 1)};
  if (dims.size() != 3) return {.channels = count(0, dims.size())};
  return {.channels = count(0, 1), .height = count(1, 1), .width = count(2, 1)};
}

std::vector<int64_t> DimsOfShape(const Shape& shape) {
  if (shape.plane() == 1) return {shape.channels};
  return {shape.channels, shape.height, shape.width};
}

std::string DimsText(absl::Span<const int64_t> dims) {
  return dims.empty() ? "1" : absl::StrJoin(dims, "x");
}

}  // namespace podring

// The type of one sample's part of a tensor.
#pragma once

#include <absl/types/span.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/shape.h"

namespace podring {

// By their numbers in c10.
enum class DType : int8_t {
  kUnknown = -1,
  kUInt8 = 0,
  kInt8 = 1,
  kInt16 = 2,
  kInt32 = 3,
  kInt64 = 4,
  kFloat16 = 5,
  kFloat32 = 6,
  kFloat64 = 7,
  kComplex64 = 9,
  kBool = 11,
  kBFloat16 = 15,
};

// Files and messages spell a dtype as safetensors does. kUnknown has no name and a size of 0.
inline constexpr std::string_view kFloat32 = "F32";
inline constexpr std::string_view kInt64 = "I64";
DType ParseDType(std::string_view name);
std::string_view NameOf(DType dtype);
int64_t SizeOf(DType dtype);

// The product of `dims`. It saturates far above every limit, and a negative one saturates it too.
int64_t CountOf(absl::Span<const int64_t> dims);

// Sees `dims` as channels of a plane. Any of more than three are flat.
Shape ShapeOfDims(absl::Span<const int64_t> dims);
// The other way. A plane of one pixel gives a flat vector.
std::vector<int64_t> DimsOfShape(const Shape& shape);

// "3x32x32", and "1" for a single number.
std::string DimsText(absl::Span<const int64_t> dims);

struct TensorType {
  DType dtype = DType::kFloat32;
  std::vector<int64_t> dims;  // Without the batch.

  int64_t size() const { return CountOf(dims); }
  int64_t bytes() const { return size() * SizeOf(dtype); }
  Shape shape() const { return ShapeOfDims(dims); }

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

}  // namespace podring

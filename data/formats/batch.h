// Decoded samples, field by field.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/tensor_type.h"
#include "data/formats/number_type.h"

namespace podring {

inline constexpr int kMaxClasses = 1 << 20;

// An image that is not decoded yet.
struct EncodedImage {
  std::string bytes;
  std::string origin;  // To begin a complaint: "a.parquet: column 'image', row 7 ".

  absl::Status Fault(std::string_view complaint) const {
    return absl::InvalidArgumentError(origin + std::string(complaint));
  }
};

// One field of some samples, as [sample][value]. Classes are int32. All else is held in the first
// of uint8, float32 and int64 that loses nothing, however a file spells it. Floats are finite.
struct Values {
  DType dtype = DType::kUInt8;
  std::vector<uint8_t> bytes;
  bool fractions = false;  // Whether a wider float that is no whole number was rounded to give one.
  std::vector<EncodedImage> images;  // One for each sample in place of `bytes`, if asked for.

  int64_t size() const { return std::ssize(bytes) / SizeOf(dtype); }

  // `T` is the dtype's.
  template <typename T>
  std::span<const T> as() const {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  // Makes room for more values.
  template <typename T>
  T* Add(int64_t count) {
    bytes.resize(bytes.size() + count * sizeof(T));
    return reinterpret_cast<T*>(bytes.data() + bytes.size()) - count;
  }

  void Narrow();
  // Does nothing if the dtype is that wide already, or if they are classes.
  void WidenTo(DType wider);
};

// Of two dtypes that Values can have.
DType WiderOf(DType one, DType other);

// Calls `visit` with a zero of the dtype, which is one that Values can have, or bool.
template <typename F>
void VisitDType(DType dtype, const F& visit) {
  if (dtype == DType::kUInt8) return visit(uint8_t{});
  if (dtype == DType::kInt32) return visit(int32_t{});
  if (dtype == DType::kInt64) return visit(int64_t{});
  if (dtype == DType::kBool) return visit(bool{});
  visit(float{});
}

// Casts `count` numbers. Each dtype is one of those.
void CastValues(DType from, const void* source, int64_t count, DType to, void* target);

// What a sample takes, with a field of each of these types.
int64_t BytesOf(std::span<const TensorType> types);

struct Batch {
  int64_t size = 0;
  std::vector<Values> fields;
  std::string_view origin;  // The split's URI, for messages. Its Split owns the text.

  int64_t bytes() const;
  void WidenTo(std::span<const TensorType> types);
  // The first of a sample's values.
  const uint8_t* Row(size_t field, int64_t row, int64_t row_bytes) const {
    return fields[field].bytes.data() + row * row_bytes;
  }
};

}  // namespace podring

#include "data/formats/batch.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace podring {
namespace {

void Recast(Values& values, DType dtype) {
  std::vector<uint8_t> cast(values.size() * SizeOf(dtype));
  CastValues(values.dtype, values.bytes.data(), values.size(), dtype, cast.data());
  values.bytes = std::move(cast);
  values.dtype = dtype;
}

}  // namespace

void Values::Narrow() {
  const auto fits_float = [](int64_t value) { return value >= -(1 << 24) && value <= 1 << 24; };
  const auto is_byte = [](float value) {
    return value >= 0 && value <= 255 && value == static_cast<float>(static_cast<int>(value));
  };
  if (dtype == DType::kInt64 && std::ranges::all_of(as<int64_t>(), fits_float)) {
    Recast(*this, DType::kFloat32);
  }
  if (dtype == DType::kFloat32 && std::ranges::all_of(as<float>(), is_byte)) {
    Recast(*this, DType::kUInt8);
  }
}

void Values::WidenTo(DType wider) {
  if (WiderOf(dtype, wider) != dtype) Recast(*this, wider);
}

DType WiderOf(DType one, DType other) {
  return one != DType::kInt32 && SizeOf(other) > SizeOf(one) ? other : one;
}

void CastValues(DType from, const void* source, int64_t count, DType to, void* target) {
  if (from == to) return void(std::memcpy(target, source, count * SizeOf(to)));
  VisitDType(from, [&]<typename From>(From) {
    VisitDType(to, [&]<typename To>(To) {
      const auto* first = static_cast<const From*>(source);
      std::transform(first, first + count, static_cast<To*>(target),
                     [](From value) { return static_cast<To>(value); });
    });
  });
}

int64_t BytesOf(std::span<const TensorType> types) {
  int64_t bytes = 0;
  for (const TensorType& type : types) bytes += type.bytes();
  return bytes;
}

void Batch::WidenTo(std::span<const TensorType> types) {
  for (size_t field = 0; field < types.size(); ++field) fields[field].WidenTo(types[field].dtype);
}

int64_t Batch::bytes() const {
  int64_t sum = 0;
  for (const Values& field : fields) {
    sum += std::ssize(field.bytes);
    for (const auto& [file, origin] : field.images)
      sum += static_cast<int64_t>(sizeof(EncodedImage) + file.size() + origin.size());
  }
  return sum;
}

}  // namespace podring

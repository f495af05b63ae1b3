// Turns the numbers that a file stores into a field's values.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "data/formats/batch.h"
#include "proto/schema.pb.h"

namespace podring {

// One column of some rows.
struct Cells {
  NumberType type;
  std::span<const uint8_t> raw;  // [row][value]

  template <typename T>
  static Cells Of(std::span<const T> numbers) {
    using enum NumberType::Kind;
    return {.type = {.kind = std::is_floating_point_v<T> ? kFloat
                             : std::is_signed_v<T>       ? kSigned
                                                         : kUnsigned,
                     .bytes = sizeof(T)},
            .raw = {reinterpret_cast<const uint8_t*>(numbers.data()), numbers.size_bytes()}};
  }
};

// The values of a field that has been decoded.
Cells CellsOf(const Values& values);
NumberType NumberTypeOf(DType dtype);

// A number that its field cannot take.
struct CellMisfit {
  size_t column = 0;  // Among those given.
  int64_t row = 0;
  std::string complaint;  // To follow the place: "has nan as a 32-bit float; fill it in...".
};

// Adds `rows` samples to `into`, each with its values in all the columns. A misfit spoils `into`.
std::optional<CellMisfit> AppendCells(std::span<const Cells> columns, int64_t rows,
                                      proto::Field::Type type, Values& into);

inline bool IsLabel(double value) {
  return value >= 0 && value < kMaxClasses && value == static_cast<int32_t>(value);
}

}  // namespace podring

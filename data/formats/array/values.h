// Turns the numbers of a binary file into features and labels.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace podring {

struct NumberType {
  enum class Kind : uint8_t { kUnsigned, kSigned, kFloat };

  Kind kind = Kind::kUnsigned;
  int bytes = 1;  // 1, 2, 4 or 8. A float has at least 2.
  bool big_endian = false;

  bool is_byte() const { return kind == Kind::kUnsigned && bytes == 1; }
};

// Writes the numbers in `raw` to every `stride`th element of `into`.
void ToFloats(NumberType type, std::span<const uint8_t> raw, std::span<float> into,
              int64_t stride = 1);

// The index of the first NaN or infinity.
std::optional<int64_t> FindNonFinite(std::span<const float> values);

// Each sample has `width` numbers: its label, or else a one-hot row. An error names the sample,
// counting on from `first`, but not the file.
absl::StatusOr<std::vector<int32_t>> ToLabels(NumberType type, std::span<const uint8_t> raw,
                                              int64_t width, int64_t first);

// Likewise, for labels that are real numbers.
absl::StatusOr<std::vector<float>> ToTargets(NumberType type, std::span<const uint8_t> raw,
                                             int64_t width, int64_t first);

// The index of the column that is "first", "last" or at a position from 1, if there is one.
std::optional<int64_t> ColumnAt(std::string_view position, int64_t columns);

}  // namespace podring

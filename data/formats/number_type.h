// How a file stores its numbers.
#pragma once

#include <cstdint>

namespace podring {

inline constexpr int64_t kMaxFeatures = 1 << 24;  // In one field of one sample.

struct NumberType {
  enum class Kind : uint8_t { kUnsigned, kSigned, kFloat };

  Kind kind = Kind::kUnsigned;
  int bytes = 1;  // 1, 2, 4 or 8. A float has at least 2.
  bool big_endian = false;

  bool is_byte() const { return kind == Kind::kUnsigned && bytes == 1; }
  bool is_wide_integer() const { return kind != Kind::kFloat && bytes > 1; }
};

}  // namespace podring

#pragma once

#include <absl/crc/crc32c.h>
#include <crc32c/crc32c.h>

#include <cstdint>
#include <span>

namespace podring {

// A CRC-32C that is the same however its bytes are cut into parts, which may be summed apart.
struct JoinableCrc {
  uint32_t value = 0;
  int64_t bytes = 0;

  template <typename Number>
  void Add(std::span<const Number> numbers) {
    value = crc32c::Extend(value, reinterpret_cast<const uint8_t*>(numbers.data()),
                           numbers.size_bytes());
    bytes += static_cast<int64_t>(numbers.size_bytes());
  }

  void Append(const JoinableCrc& next) {
    value = static_cast<uint32_t>(
        absl::ConcatCrc32c(absl::crc32c_t{value}, absl::crc32c_t{next.value}, next.bytes));
    bytes += next.bytes;
  }
};

}  // namespace podring

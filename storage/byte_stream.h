#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <span>

#include "storage/storage.h"

namespace podring::storage {

// Deflate's densest code spends two bits on a run of 258 bytes.
inline constexpr int64_t kMaxDeflateRatio = 1032;

// The contents of a file from start to end, unpacked if its first bytes say that it is gzipped.
// Unlike zlib's gzread, it reports a missing trailer and bytes that follow the last member.
class ByteStream {
 public:
  // Reads little, so that it also serves to peek at a file.
  static absl::StatusOr<ByteStream> Open(Entry file);

  ByteStream(ByteStream&& other) noexcept;
  ByteStream& operator=(ByteStream&& other) noexcept;
  ~ByteStream();

  const Entry& file() const;
  bool gzipped() const;

  // The most that the stream can hold, given the size of its file.
  int64_t MaxSize() const;

  // Returns the number of bytes read, which is short only at the end of the stream. The checksum
  // is known to be right only then. `into` is smaller than 4 GiB.
  absl::StatusOr<size_t> Read(std::span<uint8_t> into);

 private:
  class Impl;

  explicit ByteStream(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace podring::storage

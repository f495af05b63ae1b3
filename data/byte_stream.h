#pragma once

#include <absl/status/statusor.h>
#include <zlib.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "data/files.h"

namespace podring {

// The contents of a file, unpacked if its first bytes say that it is gzipped. Unlike zlib's gzread,
// it reports a missing trailer and bytes that follow the last member.
class ByteStream {
 public:
  static absl::StatusOr<ByteStream> Open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return file_.path(); }

  // The most that the stream can hold, given the size of its file.
  int64_t MaxSize() const;

  // Returns the number of bytes read, which is short only at the end of the stream. The checksum
  // is known to be right only then. `into` is smaller than 4 GiB.
  absl::StatusOr<size_t> Read(std::span<uint8_t> into);

 private:
  struct InflaterDeleter {
    void operator()(z_stream* inflater) const;
  };

  explicit ByteStream(InputFile file) : file_(std::move(file)) {}

  absl::Status Refill();
  absl::StatusOr<size_t> Copy(std::span<uint8_t> into);
  absl::StatusOr<size_t> Inflate(std::span<uint8_t> into);

  InputFile file_;
  std::vector<uint8_t> buffer_;
  std::span<uint8_t> unread_;                            // Within buffer_.
  std::unique_ptr<z_stream, InflaterDeleter> inflater_;  // Null for a plain file.
  bool within_member_ = false;
};

}  // namespace podring

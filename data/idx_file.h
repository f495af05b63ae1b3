// IDX, the format of MNIST: two zero bytes, a type, a rank, that many 32-bit sizes, and the values.
// Everything is big-endian.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <filesystem>
#include <utility>
#include <vector>

#include "data/byte_stream.h"

namespace podring {

// An IDX file whose header has been read, so its size can be judged before any of it is allocated.
class IdxFile {
 public:
  enum class Kind : uint8_t {
    kImages,  // [sample][y][x] of bytes.
    kLabels,  // [sample] of bytes, or of 16- or 32-bit integers where 256 classes are too few.
  };

  static absl::StatusOr<IdxFile> Open(const std::filesystem::path& path, Kind kind);

  const std::filesystem::path& path() const { return stream_.path(); }
  // Each fits in an int.
  const std::vector<int>& dims() const { return dims_; }
  int64_t samples() const { return dims_.front(); }
  int64_t data_bytes() const { return data_bytes_; }

  // Call one of these, once. They fail unless the file ends where its header says.
  absl::StatusOr<std::vector<uint8_t>> ReadBytes();
  absl::StatusOr<std::vector<int32_t>> ReadIntegers();

 private:
  explicit IdxFile(ByteStream stream) : stream_(std::move(stream)) {}

  absl::Status ReadMagic(Kind kind);
  absl::Status ReadDims();

  ByteStream stream_;
  int value_bytes_ = 0;
  std::vector<int> dims_;
  int64_t data_bytes_ = 0;
};

}  // namespace podring

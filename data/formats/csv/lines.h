#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "common/range.h"
#include "storage/byte_stream.h"

namespace podring::csv {

inline constexpr int64_t kMaxLineBytes = int64_t{64} << 20;
inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// The lines that start within a range of a file's bytes. A gzipped file cannot be entered in the
// middle, so all of its lines belong to the range that starts at 0.
class Lines {
 public:
  // Reads at most `read_bytes` at a time.
  static absl::StatusOr<Lines> Open(const storage::Entry& file, Range range, int64_t read_bytes);

  // The next line that has more than separators and padding, without a byte order mark; empty after
  // the last. It is valid until the next call, and is followed in memory by '\n'.
  absl::StatusOr<std::string_view> Next();

  // Next refuses text that is out of all proportion to the values reported here, as a gzip bomb is.
  void CountValues(int64_t count);

  // Of the latest line, in the unpacked file.
  int64_t offset() const { return line_offset_; }

 private:
  Lines(storage::ByteStream stream, Range range, int64_t read_bytes);

  absl::StatusOr<std::optional<std::string_view>> NextRaw();
  absl::Status ReadMore();

  storage::ByteStream stream_;
  Range range_;
  int64_t read_bytes_;
  std::vector<char> buffer_;
  int64_t buffer_offset_;
  int64_t cursor_ = 0;  // In the buffer.
  bool exhausted_ = false;
  int64_t line_offset_ = 0;
  int64_t allowance_ = kMaxLineBytes;
};

// "URI: line N" and then `complaint`, for the line at an offset. Reads the file up to there.
absl::Status BadLine(const storage::Entry& file, int64_t offset, std::string_view complaint);

}  // namespace podring::csv

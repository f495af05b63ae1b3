// A TFRecord file is a run of records: a u64 length, its checksum, the data, and its checksum.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "storage/byte_stream.h"

namespace podring::tfrecord {

inline constexpr int64_t kMaxRecordBytes = int64_t{80} << 20;  // Room for kMaxFeatures floats.

void AppendRecord(std::string_view data, std::string& file);

class Records {
 public:
  static absl::StatusOr<Records> Open(const storage::Entry& file);

  // The data of the next record, if there is one. It is valid until the next call.
  absl::StatusOr<std::optional<std::string_view>> Next();

  // "URI: record N, at byte B, COMPLAINT", of the latest record.
  absl::Status Bad(std::string_view complaint) const;

 private:
  explicit Records(storage::ByteStream stream) : stream_(std::move(stream)) {}

  // Returns fewer bytes only at the end of the file.
  absl::StatusOr<std::string_view> Take(size_t count);

  storage::ByteStream stream_;
  std::string buffer_;
  size_t cursor_ = 0;
  bool exhausted_ = false;
  int64_t number_ = 0;
  int64_t offset_ = 0;
  int64_t next_offset_ = 0;
};

}  // namespace podring::tfrecord

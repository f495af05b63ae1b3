#include "data/formats/tfrecord/framing.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <crc32c/crc32c.h>

#include <algorithm>
#include <bit>
#include <span>

#include "data/formats/record_parts.h"

namespace podring::tfrecord {
namespace {

constexpr size_t kLengthBytes = 8;
constexpr size_t kChecksumBytes = 4;
constexpr int64_t kFirstReadBytes = 16 << 10;

uint32_t Checksum(std::string_view bytes) {
  return std::rotr(crc32c::Crc32c(bytes.data(), bytes.size()), 15) + 0xa282ead8;
}

// Of bytes that end in their checksum.
bool IsIntact(std::string_view bytes) {
  const size_t size = bytes.size() - kChecksumBytes;
  return Checksum(bytes.substr(0, size)) == LoadNumber<uint32_t>(&bytes[size]);
}

}  // namespace

void AppendRecord(std::string_view data, std::string& file) {
  AppendNumber<uint64_t>(data.size(), file);
  AppendNumber(Checksum(std::string_view(file).substr(file.size() - kLengthBytes)), file);
  file += data;
  AppendNumber(Checksum(data), file);
}

absl::StatusOr<Records> Records::Open(const storage::Entry& file) {
  ABSL_ASSIGN_OR_RETURN(storage::ByteStream stream, storage::ByteStream::Open(file));
  return Records(std::move(stream));
}

absl::StatusOr<std::optional<std::string_view>> Records::Next() {
  constexpr std::string_view kTruncated = "is truncated; copy or write the file again";
  ++number_;
  offset_ = next_offset_;
  ABSL_ASSIGN_OR_RETURN(const std::string_view head, Take(kLengthBytes + kChecksumBytes));
  if (head.empty()) return std::nullopt;
  if (head.size() < kLengthBytes + kChecksumBytes) return Bad(kTruncated);
  if (!IsIntact(head)) {
    return Bad(number_ == 1 ? "fails the checksum of its length; check that the file is a TFRecord "
                              "file, plain or gzipped"
                            : "fails the checksum of its length; copy or write the file again");
  }
  const auto length = LoadNumber<uint64_t>(head.data());
  if (length > kMaxRecordBytes) {
    return Bad(absl::StrCat("has ", length, " bytes, more than the limit of ",
                            kMaxRecordBytes >> 20, " MiB; write one sample in each record"));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string_view data, Take(length + kChecksumBytes));
  if (data.size() < length + kChecksumBytes) return Bad(kTruncated);
  if (!IsIntact(data)) return Bad("fails its checksum; copy or write the file again");
  return data.substr(0, length);
}

absl::Status Records::Bad(std::string_view complaint) const {
  return storage::BadFile(stream_.file().uri,
                          absl::StrCat("record ", number_, ", at byte ", offset_, ", ", complaint));
}

absl::StatusOr<std::string_view> Records::Take(size_t count) {
  // The buffer grows with what the file turns out to hold, and not with what a length claims.
  while (buffer_.size() - cursor_ < count && !exhausted_) {
    buffer_.erase(0, std::exchange(cursor_, 0));
    const size_t kept = buffer_.size();
    const size_t wanted = std::clamp<int64_t>(next_offset_ + kept, kFirstReadBytes, kRunBytes);
    buffer_.resize(kept + wanted);
    ABSL_ASSIGN_OR_RETURN(const size_t read,
                          stream_.Read({reinterpret_cast<uint8_t*>(&buffer_[kept]), wanted}));
    buffer_.resize(kept + read);
    exhausted_ = read < wanted;
  }
  const std::string_view taken = std::string_view(buffer_).substr(cursor_, count);
  cursor_ += taken.size();
  next_offset_ += std::ssize(taken);
  return taken;
}

}  // namespace podring::tfrecord

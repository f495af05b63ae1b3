#include "data/formats/csv/lines.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "data/formats/csv/fields.h"
#include "data/formats/source.h"

namespace podring::csv {
namespace {

// Read beyond a range, so that its last line seldom needs a request of its own.
constexpr int64_t kOverhangBytes = 64 << 10;
constexpr int64_t kAllowedBytesPerValue = 256;
constexpr int64_t kLeastBytesPerLine = 16;  // What an empty line counts as, for the time it takes.

bool IsBlank(std::string_view line) {
  return std::ranges::all_of(line, [](char c) {
    return c == ',' || c == ';' || c == ' ' || c == '\t' || c == '|' || c == '"' || c == '\x1a';
  });
}

absl::Status CheckIsText(const storage::Entry& file, std::string_view start) {
  start = start.substr(0, 1024);
  const auto zeros = std::ranges::count(start, '\0');
  const bool alternating = start.size() >= 4 && (start[0] == 0) != (start[1] == 0) &&
                           (start[2] == 0) == (start[0] == 0) && 2 * zeros == std::ssize(start);
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") || alternating) {
    return storage::BadFile(file.uri, "is UTF-16 or UTF-32 text; save it as UTF-8");
  }
  if (IsText(start)) return absl::OkStatus();
  return storage::BadFile(file.uri, "is binary, not CSV; save it as text, plain or gzipped once");
}

}  // namespace

absl::StatusOr<Lines> Lines::Open(const storage::Entry& file, Range range, int64_t read_bytes) {
  ABSL_ASSIGN_OR_RETURN(storage::ByteStream stream, storage::ByteStream::Open(file));
  if (stream.gzipped()) {
    range = {.end = range.begin == 0 ? std::numeric_limits<int64_t>::max() : 0};
    read_bytes = std::min(read_bytes, kRunBytes);
  }
  Lines lines(std::move(stream), range, read_bytes);
  // The line that holds the byte before the range is another range's.
  if (range.begin > 0) {
    ABSL_RETURN_IF_ERROR(lines.NextRaw().status());
  }
  return lines;
}

Lines::Lines(storage::ByteStream stream, Range range, int64_t read_bytes)
    : stream_(std::move(stream)),
      range_(range),
      read_bytes_(read_bytes),
      buffer_offset_(std::max<int64_t>(range.begin - 1, 0)) {}

absl::StatusOr<std::string_view> Lines::Next() {
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<std::string_view> raw, NextRaw());
    if (!raw) return std::string_view();
    allowance_ -= std::max<int64_t>(std::ssize(*raw), kLeastBytesPerLine);
    if (allowance_ < 0) {
      return BadLine(stream_.file(), line_offset_,
                     " follows millions of bytes of blank lines, comments or padding; remove them");
    }
    const std::string_view line = absl::StripPrefix(*raw, kByteOrderMark);
    if (!IsBlank(line)) return line;
  }
}

void Lines::CountValues(int64_t count) {
  allowance_ = std::min(allowance_ + count * kAllowedBytesPerValue, kMaxLineBytes);
}

absl::StatusOr<std::optional<std::string_view>> Lines::NextRaw() {
  line_offset_ = buffer_offset_ + cursor_;
  if (line_offset_ >= range_.end) return std::nullopt;
  const bool foreign = line_offset_ < range_.begin;
  for (size_t searched = 0;;) {
    const std::string_view unread(buffer_.data() + cursor_, buffer_.size() - cursor_);
    const size_t length = std::min(unread.find('\n', searched), unread.size());
    if (std::cmp_greater(length, kMaxLineBytes)) {
      return BadLine(stream_.file(), line_offset_,
                     absl::StrCat(" is longer than the limit of ", kMaxLineBytes >> 20,
                                  " MiB; put each sample on a line of its own"));
    }
    if (length < unread.size()) {
      cursor_ += length + 1;
      return unread.substr(0, length);
    }
    if (exhausted_ || (foreign && line_offset_ + std::ssize(unread) >= range_.end)) {
      range_.end = line_offset_;
      return std::nullopt;
    }
    searched = length;
    ABSL_RETURN_IF_ERROR(ReadMore());
  }
}

absl::Status Lines::ReadMore() {
  buffer_.erase(buffer_.begin(), buffer_.begin() + cursor_);
  buffer_offset_ += std::exchange(cursor_, 0);
  const storage::Entry& file = stream_.file();
  const int64_t kept = std::ssize(buffer_);
  const int64_t position = buffer_offset_ + kept;

  int64_t wanted = read_bytes_;
  if (!stream_.gzipped()) {
    const int64_t to_end = std::min(std::max(range_.end - position, kept), read_bytes_);
    wanted = std::min(to_end + kOverhangBytes, file.size - position);
  }
  buffer_.resize(kept + wanted);
  const std::span into(reinterpret_cast<uint8_t*>(buffer_.data()) + kept, wanted);
  if (stream_.gzipped()) {
    ABSL_ASSIGN_OR_RETURN(const size_t count, stream_.Read(into));
    buffer_.resize(kept + count);
    exhausted_ = count < into.size();
  } else {
    if (wanted > 0) {
      ABSL_RETURN_IF_ERROR(storage::ReadAt(file, position, into));
    }
    exhausted_ = position + wanted == file.size;
  }

  const std::string_view text(buffer_.data(), buffer_.size());
  if (position == 0) {
    ABSL_RETURN_IF_ERROR(CheckIsText(file, text));
  }
  // CR ends a line too. CRLF thus makes a blank one, which is skipped like any other.
  for (size_t at = text.find('\r', kept); at != text.npos; at = text.find('\r', at)) {
    buffer_[at] = '\n';
  }
  if (exhausted_) buffer_.push_back('\n');
  return absl::OkStatus();
}

absl::Status BadLine(const storage::Entry& file, int64_t offset, std::string_view complaint) {
  ABSL_ASSIGN_OR_RETURN(storage::ByteStream stream, storage::ByteStream::Open(file));
  std::vector<uint8_t> buffer;
  int64_t line = 1;
  uint8_t previous = 0;
  for (int64_t left = offset; left > 0; left -= kRunBytes) {
    buffer.resize(std::min(left, kRunBytes));
    ABSL_ASSIGN_OR_RETURN(const size_t count, stream.Read(buffer));
    for (const uint8_t byte : std::span(buffer).first(count)) {
      if (byte == '\r' || (byte == '\n' && previous != '\r')) ++line;
      previous = byte;
    }
  }
  return storage::BadFile(file.uri, absl::StrCat("line ", line, complaint));
}

}  // namespace podring::csv

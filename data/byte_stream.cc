#include "data/byte_stream.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

namespace podring {
namespace {

constexpr size_t kBufferBytes = size_t{256} << 10;
constexpr int kGzipWindowBits = 16 + MAX_WBITS;
// Deflate's densest code spends two bits on a run of 258 bytes.
constexpr int64_t kMaxDeflateRatio = 1032;

}  // namespace

void ByteStream::InflaterDeleter::operator()(z_stream* inflater) const {
  inflateEnd(inflater);
  delete inflater;
}

absl::StatusOr<ByteStream> ByteStream::Open(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  ByteStream stream(std::move(file));
  stream.buffer_.resize(kBufferBytes);
  ABSL_RETURN_IF_ERROR(stream.Refill());
  if (stream.unread_.size() >= 2 && stream.unread_[0] == 0x1f && stream.unread_[1] == 0x8b) {
    stream.inflater_.reset(new z_stream{});
    if (inflateInit2(stream.inflater_.get(), kGzipWindowBits) != Z_OK) {
      return absl::InternalError(absl::StrCat("zlib cannot start to unpack ", path.string()));
    }
  }
  return stream;
}

int64_t ByteStream::MaxSize() const {
  return inflater_ == nullptr ? file_.size() : file_.size() * kMaxDeflateRatio;
}

absl::StatusOr<size_t> ByteStream::Read(std::span<uint8_t> into) {
  return inflater_ == nullptr ? Copy(into) : Inflate(into);
}

absl::Status ByteStream::Refill() {
  ABSL_ASSIGN_OR_RETURN(const size_t count, file_.Read(buffer_));
  unread_ = std::span(buffer_).first(count);
  return absl::OkStatus();
}

absl::StatusOr<size_t> ByteStream::Copy(std::span<uint8_t> into) {
  const size_t buffered = std::min(unread_.size(), into.size());
  std::ranges::copy(unread_.first(buffered), into.begin());
  unread_ = unread_.subspan(buffered);
  ABSL_ASSIGN_OR_RETURN(const size_t direct, file_.Read(into.subspan(buffered)));
  return buffered + direct;
}

absl::StatusOr<size_t> ByteStream::Inflate(std::span<uint8_t> into) {
  z_stream& inflater = *inflater_;
  inflater.next_out = into.data();
  inflater.avail_out = into.size();
  while (inflater.avail_out > 0) {
    if (unread_.empty()) {
      ABSL_RETURN_IF_ERROR(Refill());
    }
    if (unread_.empty() && !within_member_) break;
    inflater.next_in = unread_.data();
    inflater.avail_in = unread_.size();
    const int result = inflate(&inflater, Z_NO_FLUSH);
    unread_ = unread_.last(inflater.avail_in);
    if (result == Z_BUF_ERROR) {
      return BadFile(path(), "is truncated in the middle of its gzip data; download it again");
    }
    if (result != Z_OK && result != Z_STREAM_END) {
      return BadFile(path(), absl::StrCat("has corrupt gzip data (",
                                          inflater.msg != nullptr ? inflater.msg : zError(result),
                                          "); download it again"));
    }
    within_member_ = result == Z_OK;
    // A gzip file may be several members, one after another.
    if (!within_member_) inflateReset(&inflater);
  }
  return into.size() - inflater.avail_out;
}

}  // namespace podring

#include "storage/byte_stream.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <zlib.h>

#include <algorithm>
#include <utility>

namespace podring::storage {
namespace {

// Reads grow from the first size to the last, so a peek is cheap and a long read is few requests.
constexpr int64_t kFirstReadBytes = int64_t{64} << 10;
constexpr int64_t kMaxLocalReadBytes = int64_t{256} << 10;
constexpr int64_t kMaxRemoteReadBytes = int64_t{4} << 20;
constexpr int64_t kReadGrowth = 4;

constexpr int kGzipWindowBits = 16 + MAX_WBITS;

}  // namespace

class ByteStream::Impl {
 public:
  explicit Impl(Entry file)
      : file_(std::move(file)),
        max_read_bytes_(IsRemote(file_.uri) ? kMaxRemoteReadBytes : kMaxLocalReadBytes) {}
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    if (gzipped_) inflateEnd(&inflater_);
  }

  const Entry& file() const { return file_; }
  bool gzipped() const { return gzipped_; }

  absl::Status Start() {
    ABSL_RETURN_IF_ERROR(Refill());
    gzipped_ = unread_.size() >= 2 && unread_[0] == 0x1f && unread_[1] == 0x8b;
    if (gzipped_ && inflateInit2(&inflater_, kGzipWindowBits) != Z_OK) {
      return Fault(absl::StatusCode::kInternal, file_.uri, "zlib cannot start to unpack it");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> Copy(std::span<uint8_t> into) {
    const size_t buffered = Take(into);
    const int64_t wanted = std::min<int64_t>(into.size() - buffered, file_.size - offset_);
    if (wanted == 0) return buffered;
    const std::span rest = into.subspan(buffered, wanted);
    if (wanted >= next_read_bytes_) {
      ABSL_RETURN_IF_ERROR(Fetch(rest));
    } else {
      ABSL_RETURN_IF_ERROR(Refill());
      Take(rest);
    }
    return buffered + wanted;
  }

  absl::StatusOr<size_t> Inflate(std::span<uint8_t> into) {
    inflater_.next_out = into.data();
    inflater_.avail_out = into.size();
    while (inflater_.avail_out > 0) {
      if (unread_.empty()) {
        ABSL_RETURN_IF_ERROR(Refill());
      }
      if (unread_.empty() && !within_member_) break;
      inflater_.next_in = unread_.data();
      inflater_.avail_in = unread_.size();
      const int result = inflate(&inflater_, Z_NO_FLUSH);
      unread_ = unread_.last(inflater_.avail_in);
      if (result == Z_BUF_ERROR) {
        return BadFile(file_.uri, "is truncated in the middle of its gzip data; download it again");
      }
      if (result != Z_OK && result != Z_STREAM_END) {
        return BadFile(file_.uri,
                       absl::StrCat("has corrupt gzip data (",
                                    inflater_.msg != nullptr ? inflater_.msg : zError(result),
                                    "); download it again"));
      }
      within_member_ = result == Z_OK;
      // A gzip file may be several members, one after another.
      if (!within_member_) inflateReset(&inflater_);
    }
    return into.size() - inflater_.avail_out;
  }

 private:
  absl::Status Fetch(std::span<uint8_t> into) {
    ABSL_RETURN_IF_ERROR(ReadAt(file_, offset_, into));
    offset_ += into.size();
    next_read_bytes_ = std::min(next_read_bytes_ * kReadGrowth, max_read_bytes_);
    return absl::OkStatus();
  }

  absl::Status Refill() {
    buffer_.resize(std::min(next_read_bytes_, file_.size - offset_));
    ABSL_RETURN_IF_ERROR(Fetch(buffer_));
    unread_ = buffer_;
    return absl::OkStatus();
  }

  size_t Take(std::span<uint8_t> into) {
    const size_t count = std::min(unread_.size(), into.size());
    std::ranges::copy(unread_.first(count), into.begin());
    unread_ = unread_.subspan(count);
    return count;
  }

  const Entry file_;
  const int64_t max_read_bytes_;
  int64_t next_read_bytes_ = kFirstReadBytes;
  int64_t offset_ = 0;  // Of the first byte not yet fetched.
  std::vector<uint8_t> buffer_;
  std::span<uint8_t> unread_;
  bool gzipped_ = false;
  bool within_member_ = false;
  z_stream inflater_{};
};

absl::StatusOr<ByteStream> ByteStream::Open(Entry file) {
  auto impl = std::make_unique<Impl>(std::move(file));
  ABSL_RETURN_IF_ERROR(impl->Start());
  return ByteStream(std::move(impl));
}

ByteStream::ByteStream(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
ByteStream::ByteStream(ByteStream&& other) noexcept = default;
ByteStream& ByteStream::operator=(ByteStream&& other) noexcept = default;
ByteStream::~ByteStream() = default;

const Entry& ByteStream::file() const { return impl_->file(); }

bool ByteStream::gzipped() const { return impl_->gzipped(); }

int64_t ByteStream::MaxSize() const { return file().size * (gzipped() ? kMaxDeflateRatio : 1); }

absl::StatusOr<size_t> ByteStream::Read(std::span<uint8_t> into) {
  return gzipped() ? impl_->Inflate(into) : impl_->Copy(into);
}

}  // namespace podring::storage

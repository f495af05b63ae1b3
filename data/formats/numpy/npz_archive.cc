#include "data/formats/numpy/npz_archive.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <new>
#include <utility>

#include "common/text/quoted.h"
#include "storage/byte_stream.h"

namespace podring {
namespace {

using storage::BadFile;

constexpr int kMaxMembers = 10'000;
// Reads grow while they follow one another, so that headers cost little and data few requests.
constexpr int64_t kFirstReadBytes = 32 << 10;
constexpr int64_t kMaxReadBytes = 4 << 20;

class ZipReader {
 public:
  static absl::StatusOr<std::unique_ptr<ZipReader>> Open(const storage::Entry& file) {
    std::unique_ptr<ZipReader> reader(new ZipReader(file));
    archive* zip = reader->zip_.get();
    if (zip == nullptr) throw std::bad_alloc();
    archive_read_support_format_zip_seekable(zip);
    archive_read_set_callback_data(zip, reader.get());
    archive_read_set_read_callback(zip, OnRead);
    archive_read_set_seek_callback(zip, OnSeek);
    if (archive_read_open1(zip) != ARCHIVE_OK) return reader->Fault(file.uri);
    return reader;
  }

  // Null after the last member.
  absl::StatusOr<archive_entry*> Next() {
    archive_entry* member = nullptr;
    const int result = archive_read_next_header(zip_.get(), &member);
    if (result == ARCHIVE_EOF) return nullptr;
    if (result < ARCHIVE_WARN) return Fault(file_.uri);
    return member;
  }

  // Reads from the current member, which messages call `uri`.
  absl::StatusOr<size_t> Read(const std::string& uri, std::span<uint8_t> into) {
    size_t filled = 0;
    while (filled < into.size()) {
      const la_ssize_t count = archive_read_data(zip_.get(), &into[filled], into.size() - filled);
      if (count < 0) return Fault(uri);
      if (count == 0) break;
      filled += count;
    }
    return filled;
  }

 private:
  explicit ZipReader(storage::Entry file) : file_(std::move(file)) {}

  absl::Status Fault(const std::string& uri) const {
    if (!storage_fault_.ok()) return storage_fault_;
    const char* cause = archive_error_string(zip_.get());
    return BadFile(uri, absl::StrCat("has truncated or corrupt zip data (",
                                     absl::StripAsciiWhitespace(cause != nullptr ? cause : "?"),
                                     "); save or download it again"));
  }

  static la_ssize_t OnRead(archive* /*zip*/, void* context, const void** data) {
    ZipReader& self = *static_cast<ZipReader*>(context);
    const int64_t size = std::min(self.read_bytes_, self.file_.size - self.position_);
    if (size <= 0) return 0;
    self.buffer_.resize(size);
    self.storage_fault_.Update(storage::ReadAt(self.file_, self.position_, self.buffer_));
    if (!self.storage_fault_.ok()) return ARCHIVE_FATAL;
    self.position_ += size;
    self.read_bytes_ = std::min(2 * self.read_bytes_, kMaxReadBytes);
    *data = self.buffer_.data();
    return size;
  }

  static la_int64_t OnSeek(archive* /*zip*/, void* context, la_int64_t offset, int whence) {
    ZipReader& self = *static_cast<ZipReader*>(context);
    int64_t origin = 0;
    if (whence == SEEK_CUR) origin = self.position_;
    if (whence == SEEK_END) origin = self.file_.size;
    if (offset < -origin || offset > self.file_.size - origin) return ARCHIVE_FATAL;
    self.read_bytes_ = kFirstReadBytes;
    return self.position_ = origin + offset;
  }

  storage::Entry file_;
  int64_t position_ = 0;
  int64_t read_bytes_ = kFirstReadBytes;
  std::vector<uint8_t> buffer_;
  absl::Status storage_fault_;
  std::unique_ptr<archive, decltype(&archive_read_free)> zip_{archive_read_new(),
                                                              archive_read_free};
};

absl::StatusOr<ByteReader> OpenMember(const storage::Entry& file, int index,
                                      const std::string& uri) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<ZipReader> zip, ZipReader::Open(file));
  for (int i = 0; i <= index; ++i) {
    ABSL_RETURN_IF_ERROR(zip->Next().status());
  }
  return ByteReader(
      [zip = std::move(zip), uri](std::span<uint8_t> into) { return zip->Read(uri, into); });
}

}  // namespace

absl::StatusOr<std::vector<NamedArray>> ListNpz(const storage::Entry& file) {
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<ZipReader> zip, ZipReader::Open(file));
  std::vector<NamedArray> arrays;
  for (int index = 0; index <= kMaxMembers; ++index) {
    ABSL_ASSIGN_OR_RETURN(archive_entry* const member, zip->Next());
    if (member == nullptr && arrays.empty()) {
      return BadFile(file.uri, "is a zip archive with no .npy file; unpack it and give the folder");
    }
    if (member == nullptr) return arrays;
    // There is no name if it is not ASCII, as the locale is C.
    const char* path = archive_entry_pathname(member);
    std::string_view name = path != nullptr ? path : "?.npy";
    if (!absl::ConsumeSuffix(&name, ".npy") || name.starts_with("__MACOSX/")) continue;
    const std::string uri = absl::StrCat(file.uri, "[", Quoted(name), "]");
    const int64_t size = archive_entry_size(member);
    arrays.push_back({.name = std::string(name),
                      .bytes = {.uri = uri,
                                .max_size = std::min(size, file.size * storage::kMaxDeflateRatio),
                                .open = [=] { return OpenMember(file, index, uri); }}});
  }
  return BadFile(file.uri, absl::StrCat("has over ", kMaxMembers,
                                        " members; save all the samples in one array"));
}

}  // namespace podring

#include "models/files/zip.h"

#include <absl/status/status_macros.h>
#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <memory>

namespace podring {

absl::Status ScanTorchZip(
    std::string_view bytes,
    absl::FunctionRef<void(const std::string& name, size_t offset, std::string_view piece)> visit) {
  constexpr int64_t kMaxUnpackedBytes = int64_t{2} << 30;
  constexpr size_t kBufferBytes = 1 << 16;
  absl::Status damaged =
      absl::InvalidArgumentError("it is cut short or damaged; copy or save it again");
  const std::unique_ptr<archive, decltype(&archive_read_free)> zip(archive_read_new(),
                                                                   archive_read_free);
  archive_read_support_format_zip_seekable(zip.get());
  if (archive_read_open_memory(zip.get(), bytes.data(), bytes.size()) != ARCHIVE_OK) return damaged;

  // PyTorch does not compress tensors, so the limit is for archives that were packed again.
  int64_t room = std::max<int64_t>(kMaxUnpackedBytes, std::ssize(bytes));
  std::string buffer(kBufferBytes, '\0');
  archive_entry* entry = nullptr;
  for (int result = 0; (result = archive_read_next_header(zip.get(), &entry)) != ARCHIVE_EOF;) {
    if (result < ARCHIVE_WARN) return damaged;
    const int64_t size = archive_entry_size(entry);
    if (size < 0 || size > room) {
      return absl::InvalidArgumentError("it unpacks to more than the limit of 2 GiB");
    }
    room -= size;
    const char* stored_path = archive_entry_pathname(entry);
    const std::string_view path = stored_path == nullptr ? "" : stored_path;
    const std::string name(path.substr(path.find('/') + 1));
    // The read that finds the end compares the checksum.
    for (int64_t offset = 0, count = 1; count > 0; offset += count) {
      count = archive_read_data(zip.get(), buffer.data(), buffer.size());
      if (count < 0 || offset + count > size || (count == 0 && offset < size)) return damaged;
      if (count > 0 || size == 0) visit(name, offset, std::string_view(buffer).substr(0, count));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<ZipMembers> ReadTorchZip(std::string_view bytes) {
  ZipMembers members;
  ABSL_RETURN_IF_ERROR(
      ScanTorchZip(bytes, [&](const std::string& name, size_t offset, std::string_view piece) {
        members[name].replace(offset, std::string::npos, piece);
      }));
  return members;
}

}  // namespace podring

#include "models/import/zip.h"

#include <archive.h>
#include <archive_entry.h>

#include <memory>

namespace podring {

absl::StatusOr<ZipMembers> ReadTorchZip(std::string_view bytes) {
  constexpr int64_t kMaxUnpackedBytes = int64_t{2} << 30;
  absl::Status damaged =
      absl::InvalidArgumentError("it is cut short or damaged; copy or save it again");
  const std::unique_ptr<archive, decltype(&archive_read_free)> zip(archive_read_new(),
                                                                   archive_read_free);
  archive_read_support_format_zip_seekable(zip.get());
  if (archive_read_open_memory(zip.get(), bytes.data(), bytes.size()) != ARCHIVE_OK) return damaged;

  ZipMembers members;
  int64_t room = kMaxUnpackedBytes;
  archive_entry* entry = nullptr;
  for (int result = 0; (result = archive_read_next_header(zip.get(), &entry)) != ARCHIVE_EOF;) {
    if (result < ARCHIVE_WARN) return damaged;
    const int64_t size = archive_entry_size(entry);
    if (size < 0 || size > room) {
      return absl::InvalidArgumentError("it unpacks to more than the limit of 2 GiB");
    }
    room -= size;
    // One byte more, so that the read reaches the end and the checksum is compared.
    std::string contents(size + 1, '\0');
    if (archive_read_data(zip.get(), contents.data(), contents.size()) != size) return damaged;
    contents.pop_back();
    const char* name = archive_entry_pathname(entry);
    const std::string_view path = name == nullptr ? "" : name;
    members.emplace(path.substr(path.find('/') + 1), std::move(contents));
  }
  return members;
}

}  // namespace podring

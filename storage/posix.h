// What file systems have in common, whether mounted or not.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "storage/storage.h"

namespace podring::storage {

// `error` is an errno.
absl::Status CannotRead(std::string_view uri, int error);
absl::Status CannotWrite(std::string_view uri, int error);

absl::Status Changed(std::string_view uri);
absl::Status NotAFile(std::string_view uri);
absl::Status NotAFolder(std::string_view uri);
absl::Status DanglingLink(std::string_view uri);

struct Attributes {
  uint64_t mode = 0;
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_seconds = 0;
  int64_t modified_nanoseconds = 0;

  std::string Version() const;
  bool operator==(const Attributes&) const = default;
};

// INVALID_ARGUMENT unless it is a file or a folder.
absl::StatusOr<Entry> ToEntry(std::string uri, const Attributes& attributes);

// Leaves out what has vanished since the folder was read, and what is both hidden and unusable.
absl::Status AddToListing(std::string_view name, absl::StatusOr<Entry> entry,
                          std::vector<Entry>& entries);

// A word that no other process will come up with.
std::string UniqueWord();

}  // namespace podring::storage

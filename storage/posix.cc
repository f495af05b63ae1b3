#include "storage/posix.h"

#include <absl/strings/str_cat.h>
#include <sys/stat.h>

#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

namespace podring::storage {
namespace {

using Code = absl::StatusCode;

absl::Status Failure(std::string_view uri, std::string_view verb, int error) {
  const auto fault = [&](Code code, std::string_view fix) {
    return Fault(
        code, uri,
        absl::StrCat("cannot be ", verb, " (", std::generic_category().message(error), "); ", fix));
  };
  switch (error) {
    case EACCES:
    case EPERM:
    case EROFS:
      return fault(Code::kPermissionDenied, "check its permissions and its volume");
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return fault(Code::kResourceExhausted, "free some space or choose another place");
    case EIO:
    case ESTALE:
      return fault(Code::kInternal, "check its disk or server");
    case EMFILE:
      return fault(Code::kInternal, "raise the limit with ulimit -n");
    default:
      return fault(Code::kInvalidArgument, "check the path");
  }
}

}  // namespace

absl::Status CannotRead(std::string_view uri, int error) {
  if (error == ENOENT || error == ENOTDIR) {
    return Fault(Code::kNotFound, uri, "no such file or folder; check the path");
  }
  return Failure(uri, "read", error);
}

absl::Status CannotWrite(std::string_view uri, int error) { return Failure(uri, "written", error); }

absl::Status Changed(std::string_view uri) {
  return Fault(Code::kAborted, uri,
               "was changed or removed while in use; run again once nothing is writing to it");
}

absl::Status NotAFile(std::string_view uri) {
  return BadFile(uri, "is a folder; a file is needed here");
}

absl::Status NotAFolder(std::string_view uri) {
  return BadFile(uri, "is a file; a folder is needed here");
}

absl::Status DanglingLink(std::string_view uri) {
  return BadFile(uri, "is a link to nothing; mend or remove it");
}

std::string Attributes::Version() const {
  return absl::StrCat(size, "-", modified_seconds, ".", modified_nanoseconds);
}

absl::StatusOr<Entry> ToEntry(std::string uri, const Attributes& attributes) {
  if (S_ISDIR(attributes.mode)) return Entry{.uri = std::move(uri), .folder = true};
  if (!S_ISREG(attributes.mode)) {
    return BadFile(uri, "is a pipe or device; a regular file is needed here");
  }
  return Entry{.uri = std::move(uri),
               .size = attributes.size,
               .version = attributes.Version(),
               .inode = attributes.inode};
}

absl::Status AddToListing(std::string_view name, absl::StatusOr<Entry> entry,
                          std::vector<Entry>& entries) {
  if (!entry.ok()) {
    return name.starts_with('.') || absl::IsNotFound(entry.status()) ? absl::OkStatus()
                                                                     : entry.status();
  }
  entries.push_back(*std::move(entry));
  return absl::OkStatus();
}

std::string UniqueWord() {
  // Not the process id, which repeats across pods.
  std::random_device random;
  return absl::StrCat(absl::Hex(random(), absl::kZeroPad8), absl::Hex(random(), absl::kZeroPad8));
}

}  // namespace podring::storage

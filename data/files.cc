#include "data/files.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

namespace podring {
namespace {

namespace fs = std::filesystem;

absl::Status CannotRead(const fs::path& path, int error) {
  if (error == ENOENT || error == ENOTDIR) {
    return absl::NotFoundError(absl::StrCat(path.string(), ": no such file; check the path"));
  }
  return BadFile(path, absl::StrCat("cannot be read (", std::generic_category().message(error),
                                    "); check its permissions and its volume"));
}

absl::Status CannotWrite(const fs::path& path, int error) {
  return absl::ErrnoToStatus(error, absl::StrCat("cannot write ", path.string()));
}

// Returns errno, or 0.
int WriteAndSync(int descriptor, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = write(descriptor, contents.data(), contents.size());
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) contents.remove_prefix(written);
  }
  return fsync(descriptor) == 0 ? 0 : errno;
}

// Best effort: some network file systems cannot sync a folder, and the file is in place already.
void SyncFolder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

absl::StatusOr<fs::path> LocalPath(std::string_view uri) {
  std::string_view path = uri;
  if (path.starts_with("file://localhost/")) {
    absl::ConsumePrefix(&path, "file://localhost");
  } else if (!absl::ConsumePrefix(&path, "file://")) {
    if (const size_t colon = path.find("://"); colon < path.find('/')) {
      return absl::InvalidArgumentError(absl::StrCat(
          uri, ": ", path.substr(0, colon), ":// is not supported; give a local path or file://"));
    }
  }
  if (path.empty()) return absl::InvalidArgumentError("the path is empty; give a local path");
  return fs::path(path);
}

absl::Status BadFile(const fs::path& path, std::string_view complaint) {
  return absl::InvalidArgumentError(absl::StrCat(path.string(), ": ", complaint));
}

absl::StatusOr<InputFile> InputFile::Open(const fs::path& path) {
  // Checked first, because opening a FIFO waits for a writer.
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return CannotRead(path, errno);
  if (!S_ISREG(info.st_mode)) {
    return BadFile(path, absl::StrCat("is a ", S_ISDIR(info.st_mode) ? "folder" : "pipe or device",
                                      "; a regular file is needed here"));
  }
  InputFile input(path);
  input.file_.reset(std::fopen(path.c_str(), "rbe"));
  // Measured again, because a rename may have replaced the file since.
  if (input.file_ == nullptr || fstat(fileno(input.file_.get()), &info) != 0) {
    return CannotRead(path, errno);
  }
  input.size_ = info.st_size;
  return input;
}

absl::StatusOr<size_t> InputFile::Read(std::span<uint8_t> into) {
  const size_t count = std::fread(into.data(), 1, into.size(), file_.get());
  if (std::ferror(file_.get()) != 0) return CannotRead(path_, errno);
  return count;
}

absl::StatusOr<std::string> ReadFile(const fs::path& path, int64_t max_bytes) {
  ABSL_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  if (file.size() > max_bytes) {
    return BadFile(path, absl::StrCat("has ", file.size(), " bytes, past the limit of ", max_bytes,
                                      "; check that it is the right file"));
  }
  std::string contents(file.size(), '\0');
  ABSL_ASSIGN_OR_RETURN(const size_t count,
                        file.Read({reinterpret_cast<uint8_t*>(contents.data()), contents.size()}));
  contents.resize(count);
  return contents;
}

absl::Status WriteFileAtomically(const fs::path& path, std::string_view contents) {
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  // Not mkstemp, whose files ignore the umask; not the process id, which repeats across pods.
  std::random_device random;
  const fs::path temporary =
      folder / absl::StrCat(".podring-", absl::Hex(random()), absl::Hex(random()), ".tmp");
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return CannotWrite(path, errno);

  int error = WriteAndSync(descriptor, contents);
  if (close(descriptor) != 0 && error == 0) error = errno;
  if (error == 0 && std::rename(temporary.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) {
    unlink(temporary.c_str());
    return CannotWrite(path, error);
  }
  SyncFolder(folder);
  return absl::OkStatus();
}

}  // namespace podring

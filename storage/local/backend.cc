// This machine's file system. Any path may be on an NFS mount, so files are never mapped, handles
// are never kept, and neither a successful write nor a failed rename is taken at its word.
#include "storage/backend.h"

#include <absl/base/no_destructor.h>
#include <absl/cleanup/cleanup.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status_macros.h>
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <utility>

#include "storage/location.h"
#include "storage/posix.h"

namespace podring::storage {
namespace {

namespace fs = std::filesystem;

// The helpers that return an int return errno, or 0, or this.
constexpr int kChanged = -1;

std::string PathOf(std::string_view uri) { return std::string(Location(uri).path); }

Attributes AttributesOf(const struct stat& info) {
  return {.mode = info.st_mode,
          .inode = info.st_ino,
          .size = info.st_size,
          .modified_seconds = info.st_mtim.tv_sec,
          .modified_nanoseconds = info.st_mtim.tv_nsec};
}

int64_t CtimeOf(const struct stat& info) {
  // Unsigned, as a file system may report any time.
  return static_cast<int64_t>(static_cast<uint64_t>(info.st_ctim.tv_sec) * 1'000'000'000 +
                              info.st_ctim.tv_nsec);
}

// Whether the file's mount may number a file anew each time that the kernel looks it up, as gcsfuse
// and other mounts of object stores do.
bool RenumbersFiles(int descriptor) {
  // The types of FUSE, 9P, CIFS and SMB2 in statfs(2).
  constexpr std::array<uint32_t, 4> kTypes = {0x65735546, 0x01021997, 0xff534d42, 0xfe534d42};
  struct statfs mount{};
  return fstatfs(descriptor, &mount) == 0 &&
         std::ranges::count(kTypes, static_cast<uint32_t>(mount.f_type)) > 0;
}

// ESTALE makes the kernel drop its handle, so that the next attempt looks the path up afresh.
int RetryIfStale(absl::FunctionRef<int()> attempt) {
  constexpr int kAttempts = 5;
  int error = ESTALE;
  for (int i = 0; i < kAttempts && error == ESTALE; ++i) error = attempt();
  return error;
}

absl::StatusOr<Entry> StatAt(int folder, const char* path, std::string uri) {
  struct stat info{};
  const int error = RetryIfStale([&] { return fstatat(folder, path, &info, 0) == 0 ? 0 : errno; });
  if (error == 0) {
    ABSL_ASSIGN_OR_RETURN(Entry entry, ToEntry(std::move(uri), AttributesOf(info)));
    entry.ctime_nanoseconds = CtimeOf(info);
    return entry;
  }
  const bool link = fstatat(folder, path, &info, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(info.st_mode);
  return link && error == ENOENT ? DanglingLink(uri) : CannotRead(uri, error);
}

int CheckVersion(int descriptor, const Entry& file) {
  struct stat info{};
  if (fstat(descriptor, &info) != 0) return errno;
  if (AttributesOf(info).Version() != file.version) return kChanged;
  // The ctime is only the second choice, since chmod and chown change it too.
  const bool same = info.st_ino == file.inode ||
                    (CtimeOf(info) == file.ctime_nanoseconds && RenumbersFiles(descriptor));
  return same ? 0 : kChanged;
}

int ReadVersion(const Entry& file, int64_t offset, std::span<uint8_t> into) {
  // O_NONBLOCK, in case a FIFO has taken the file's place.
  const int descriptor = open(PathOf(file.uri).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return errno == ENOENT ? kChanged : errno;
  const absl::Cleanup closer = [&] { close(descriptor); };
  if (const int error = CheckVersion(descriptor, file); error != 0) return error;
  while (!into.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(descriptor, into.data(), into.size(), offset));
    if (count <= 0) return count == 0 ? kChanged : errno;
    into = into.subspan(count);
    offset += count;
  }
  return CheckVersion(descriptor, file);
}

// Best effort: some network file systems cannot sync a folder, and the file is in place already.
void SyncFolder(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

int Rename(const std::string& from, const std::string& to) {
  struct stat source{};
  if (lstat(from.c_str(), &source) != 0) return errno;
  if (std::rename(from.c_str(), to.c_str()) != 0) {
    // A request that was sent twice fails the second time.
    const int error = errno;
    struct stat target{};
    if (lstat(to.c_str(), &target) != 0 || AttributesOf(target) != AttributesOf(source)) {
      return error;
    }
  }
  SyncFolder(Parent(to));
  return 0;
}

absl::Status MakeFoldersAbove(std::string_view uri) {
  std::error_code error;
  fs::create_directories(PathOf(Parent(uri)), error);
  return error ? CannotWrite(uri, error.value()) : absl::OkStatus();
}

class LocalWriter : public Writer {
 public:
  LocalWriter(std::string_view uri, std::string temporary, std::FILE* file)
      : uri_(uri), temporary_(std::move(temporary)), file_(file) {}

  ~LocalWriter() override {
    if (file_ != nullptr) std::fclose(file_);
    unlink(temporary_.c_str());
  }

  absl::Status Append(std::string_view bytes) override {
    if (error_ == 0 && std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) {
      error_ = errno;
    }
    return error_ == 0 ? absl::OkStatus() : CannotWrite(uri_, error_);
  }

  absl::Status Commit() override {
    int error = std::exchange(error_, EBADF);
    if (error == 0 && (std::fflush(file_) != 0 || fsync(fileno(file_)) != 0)) error = errno;
    if (error == 0 && std::fclose(std::exchange(file_, nullptr)) != 0) error = errno;
    if (error == 0) error = Rename(temporary_, PathOf(uri_));
    return error == 0 ? absl::OkStatus() : CannotWrite(uri_, error);
  }

 private:
  const std::string uri_;
  const std::string temporary_;
  std::FILE* file_;
  int error_ = 0;  // Kept, so that a file with a gap cannot be committed.
};

class Local : public Backend {
 public:
  absl::StatusOr<Entry> Stat(std::string_view uri) override {
    return StatAt(AT_FDCWD, PathOf(uri).c_str(), std::string(uri));
  }

  absl::StatusOr<std::vector<Entry>> List(std::string_view folder) override {
    absl::StatusOr<std::vector<Entry>> entries;
    const int error = RetryIfStale([&] {
      DIR* const stream = opendir(PathOf(folder).c_str());
      if (stream == nullptr) return errno;
      const absl::Cleanup closer = [&] { closedir(stream); };
      entries.emplace();
      while (true) {
        errno = 0;
        const dirent* const item = readdir(stream);
        if (item == nullptr) return errno;
        const std::string_view name = item->d_name;
        if (name == "." || name == "..") continue;
        const absl::Status added =
            AddToListing(name, StatAt(dirfd(stream), item->d_name, Join(folder, name)), *entries);
        if (!added.ok()) {
          entries = added;
          return 0;
        }
      }
    });
    if (error == ENOTDIR && Stat(folder).ok()) return NotAFolder(folder);
    if (error != 0) return CannotRead(folder, error);
    return entries;
  }

  absl::Status ReadAt(const Entry& file, int64_t offset, std::span<uint8_t> into) override {
    const int error = RetryIfStale([&] { return ReadVersion(file, offset, into); });
    if (error == kChanged) return Changed(file.uri);
    return error == 0 ? absl::OkStatus() : CannotRead(file.uri, error);
  }

  absl::StatusOr<std::unique_ptr<Writer>> Create(std::string_view uri) override {
    ABSL_RETURN_IF_ERROR(MakeFoldersAbove(uri));
    // Beside its target, as a rename cannot cross mounts. Not mkstemp, which ignores the umask.
    std::string temporary = PathOf(Join(Parent(uri), TemporaryName()));
    std::FILE* const file = std::fopen(temporary.c_str(), "wbxe");
    if (file == nullptr) return CannotWrite(uri, errno);
    return std::make_unique<LocalWriter>(uri, std::move(temporary), file);
  }

  absl::Status Move(const Entry& from, std::string_view to) override {
    ABSL_RETURN_IF_ERROR(MakeFoldersAbove(to));
    const int error = RetryIfStale([&] { return Rename(PathOf(from.uri), PathOf(to)); });
    return error == 0 ? absl::OkStatus() : CannotWrite(to, error);
  }

  absl::Status Remove(std::string_view uri) override {
    const int error = RetryIfStale([&] {
      std::error_code code;
      fs::remove_all(PathOf(uri), code);
      return code.value();
    });
    return error == 0 || error == ENOTDIR ? absl::OkStatus() : CannotWrite(uri, error);
  }
};

}  // namespace

Backend& LocalBackend() {
  static absl::NoDestructor<Local> backend;
  return *backend;
}

}  // namespace podring::storage

#include "driver/clusters/job_files.h"

#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8_validity.h>

#include <cerrno>
#include <clocale>
#include <cstring>
#include <memory>
#include <set>
#include <string_view>
#include <utility>

#include "common/text/quoted.h"
#include "storage/storage.h"

namespace podring {
namespace {

constexpr int kMaxEntries = 10'000;  // Files and folders.
constexpr size_t kMaxPathBytes = 1024;
constexpr size_t kMaxNameBytes = 255;
constexpr size_t kBlockBytes = 64 << 10;

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::Status About(std::string_view argument, const absl::Status& status) {
  return status.ok() ? status : Refuse(Quoted(argument), ": ", status.message());
}

bool IsPlainName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes && name != "." && name != ".." &&
         !absl::StrContains(name, '/') && utf8_range::IsStructurallyValid(name);
}

// The working folder so far, kept within the limits.
class Folder {
 public:
  // Takes a name at the top for one argument, so that no two arguments overlap.
  absl::Status Reserve(const std::string& name) {
    if (names_.insert(name).second) return CountEntry();
    return Refuse("the name ", Quoted(name), " is used twice; choose another with PATH#NAME");
  }

  absl::Status CountEntry() {
    if (++entries_ <= kMaxEntries) return absl::OkStatus();
    return Refuse("the job has more than ", kMaxEntries, " files; put them on a volume");
  }

  // `read(buffer, size)` gives the number of bytes, which is 0 at the end.
  template <typename Read>
  absl::Status Add(const std::string& path, bool executable, const Read& read) {
    if (Clashes(path)) return Refuse(Quoted(path), " occurs twice");
    paths_.insert(path);
    proto::PlaceFiles::File& file = *files_.add_files();
    file.set_path(path);
    file.set_executable(executable);
    while (true) {
      ABSL_ASSIGN_OR_RETURN(const size_t size, read(block_.data(), block_.size()));
      if (size == 0) return absl::OkStatus();
      bytes_ += size;
      if (bytes_ > kMaxJobFilesBytes) {
        return Refuse("the job's files exceed ", kMaxJobFilesBytes >> 20,
                      " MiB unpacked; put large ones on a volume");
      }
      file.mutable_contents()->append(block_.data(), size);
    }
  }

  proto::PlaceFiles Finish() && { return std::move(files_); }

 private:
  // A path cannot be two files, or both a file and a folder.
  bool Clashes(const std::string& path) const {
    for (size_t slash = path.find('/'); slash != path.npos; slash = path.find('/', slash + 1)) {
      if (paths_.contains(path.substr(0, slash))) return true;
    }
    const auto below = paths_.lower_bound(path + "/");
    return paths_.contains(path) || (below != paths_.end() && below->starts_with(path + "/"));
  }

  proto::PlaceFiles files_;
  std::set<std::string> names_;
  std::set<std::string> paths_;
  std::string block_ = std::string(kBlockBytes, '\0');
  int64_t bytes_ = 0;
  int entries_ = 0;
};

absl::Status ArchiveError(archive* reader) {
  const char* cause = archive_error_string(reader);
  return Refuse("not a whole zip or tar archive: ",
                Quoted(cause == nullptr ? "damaged data" : absl::StripAsciiWhitespace(cause)));
}

absl::StatusOr<std::string> EntryPath(std::string path, std::string_view entry) {
  absl::Status outside = Refuse("entry ", Quoted(entry), " leaves the archive's folder");
  if (entry.starts_with('/')) return outside;
  for (const std::string_view part : absl::StrSplit(entry, '/', absl::SkipEmpty())) {
    if (part == ".") continue;
    if (part == "..") return outside;
    absl::StrAppend(&path, "/", part);
    if (!IsPlainName(part) || path.size() > kMaxPathBytes) {
      return Refuse("the name of entry ", Quoted(entry), " is too long or not UTF-8");
    }
  }
  return path;
}

absl::Status AddEntry(archive* reader, archive_entry* entry, const std::string& name,
                      Folder& folder) {
  ABSL_RETURN_IF_ERROR(folder.CountEntry());
  const char* entry_name = archive_entry_pathname(entry);
  if (entry_name == nullptr) return Refuse("the name of an entry is not UTF-8");
  ABSL_ASSIGN_OR_RETURN(const std::string path, EntryPath(name, entry_name));
  if (archive_entry_filetype(entry) == AE_IFDIR) return absl::OkStatus();
  if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) != nullptr) {
    return Refuse("entry ", Quoted(entry_name),
                  " is a link or a special file; pack regular files only");
  }
  if (path == name) return Refuse("entry ", Quoted(entry_name), " has no file name");
  if (archive_entry_is_encrypted(entry) != 0) {
    return Refuse("entry ", Quoted(entry_name), " is encrypted; pack it without a password");
  }
  return folder.Add(path, (archive_entry_perm(entry) & S_IXUSR) != 0,
                    [reader](char* buffer, size_t size) -> absl::StatusOr<size_t> {
                      const la_ssize_t count = archive_read_data(reader, buffer, size);
                      if (count < 0) return ArchiveError(reader);
                      return count;
                    });
}

// `open(reader)` gives libarchive the bytes.
template <typename Open>
absl::Status Unpack(const Open& open, const std::string& name, Folder& folder) {
  // libarchive converts names to the thread's locale, which by default has only ASCII.
  const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (utf8 == nullptr) return absl::ErrnoToStatus(errno, "cannot load the C.UTF-8 locale");
  const absl::Cleanup restore = [utf8, previous = uselocale(utf8)] {
    uselocale(previous);
    freelocale(utf8);
  };

  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  // Not "all", which includes filters that start other programs and formats that name other files.
  for (const auto enable : {archive_read_support_format_zip, archive_read_support_format_tar,
                            archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
                            archive_read_support_filter_xz, archive_read_support_filter_zstd}) {
    enable(reader.get());
  }
  if (open(reader.get()) != ARCHIVE_OK) return ArchiveError(reader.get());
  while (true) {
    archive_entry* entry = nullptr;
    const int result = archive_read_next_header(reader.get(), &entry);
    if (result == ARCHIVE_EOF) return absl::OkStatus();
    if (result != ARCHIVE_OK) return ArchiveError(reader.get());
    ABSL_RETURN_IF_ERROR(AddEntry(reader.get(), entry, name, folder));
  }
}

absl::Status AddBytes(std::string_view bytes, const std::string& name, bool unpack,
                      Folder& folder) {
  const auto from_memory = [&](archive* reader) {
    return archive_read_open_memory(reader, bytes.data(), bytes.size());
  };
  if (unpack) return Unpack(from_memory, name, folder);
  return folder.Add(name, /*executable=*/false,
                    [&bytes](char* buffer, size_t size) -> absl::StatusOr<size_t> {
                      const size_t count = bytes.copy(buffer, size);
                      bytes.remove_prefix(count);
                      return count;
                    });
}

absl::Status AddLocalFile(const FileArgument& file, bool unpack, Folder& folder) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(file.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return Refuse(std::strerror(errno));
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  struct stat status{};
  if (fstat(descriptor, &status) != 0) return Refuse(std::strerror(errno));
  if (S_ISDIR(status.st_mode)) return Refuse("is a folder; pack it and use --archives");
  if (!S_ISREG(status.st_mode)) return Refuse("is not a regular file");

  const auto from_file = [descriptor](archive* reader) {
    return archive_read_open_fd(reader, descriptor, kBlockBytes);
  };
  if (unpack) return Unpack(from_file, file.name, folder);
  return folder.Add(file.name, (status.st_mode & S_IXUSR) != 0,
                    [descriptor](char* buffer, size_t size) -> absl::StatusOr<size_t> {
                      const ssize_t count = read(descriptor, buffer, size);
                      if (count < 0) return Refuse(std::strerror(errno));
                      return count;
                    });
}

absl::StatusOr<std::string> PathOrRemoteUri(std::string_view location) {
  if (storage::IsRemote(location)) return std::string(location);
  if (absl::StartsWithIgnoreCase(location, "local:/")) {
    return Refuse("local:// means that it is already in the image; leave it out and use its path");
  }
  for (const std::string_view root : {"file:///", "file://localhost/"}) {
    if (absl::StartsWithIgnoreCase(location, root)) {
      return std::string(location.substr(root.size() - 1));
    }
  }
  if (absl::StrContains(location, "://")) {
    return Refuse("cannot be fetched; give a path, file:///PATH, s3:// or nfs://");
  }
  // Hadoop prints file URIs with one slash.
  if (absl::StartsWithIgnoreCase(location, "file:/")) location.remove_prefix(std::strlen("file:"));
  return std::string(location);
}

}  // namespace

absl::StatusOr<FileArgument> ParseFileArgument(const std::string& argument) {
  const size_t hash = argument.rfind('#');
  const absl::StatusOr<std::string> path =
      PathOrRemoteUri(std::string_view(argument).substr(0, hash));
  if (!path.ok()) {
    // A URL may carry a password or a signature.
    const size_t scheme = argument.find("://");
    const bool hide = scheme != argument.npos && argument.find_first_of("@?") != argument.npos;
    return About(hide ? argument.substr(0, scheme) + "://..." : argument, path.status());
  }
  FileArgument file{*path, argument.substr(hash + 1)};
  if (hash == argument.npos) file.name = storage::Name(*path);
  if (file.path.empty() || !IsPlainName(file.name)) {
    return About(argument, Refuse("expected PATH or PATH#NAME, where NAME is a plain file name"));
  }
  return file;
}

absl::StatusOr<proto::PlaceFiles> ReadJobFiles(std::span<const std::string> files,
                                               std::span<const std::string> archives) {
  Folder folder;
  for (const bool unpack : {false, true}) {
    for (const std::string& argument : unpack ? archives : files) {
      ABSL_ASSIGN_OR_RETURN(const FileArgument file, ParseFileArgument(argument));
      ABSL_RETURN_IF_ERROR(About(argument, folder.Reserve(file.name)));
      if (storage::IsRemote(file.path)) {
        ABSL_ASSIGN_OR_RETURN(const std::string bytes,
                              storage::ReadFile(file.path, kMaxJobFilesBytes));
        ABSL_RETURN_IF_ERROR(About(argument, AddBytes(bytes, file.name, unpack, folder)));
      } else {
        ABSL_RETURN_IF_ERROR(About(argument, AddLocalFile(file, unpack, folder)));
      }
    }
  }
  return std::move(folder).Finish();
}

absl::Status CheckLocalJobFiles(std::vector<std::string> files, std::vector<std::string> archives) {
  std::erase_if(files, storage::IsRemote);
  std::erase_if(archives, storage::IsRemote);
  return ReadJobFiles(files, archives).status();
}

}  // namespace podring

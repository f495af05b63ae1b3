// An NFS export, reached without a mount. No handle outlives a call, so none can go stale between
// calls, and each call can be repeated from its start after a restart of the server.
#include "storage/backend.h"

#include <absl/base/no_destructor.h>
#include <absl/status/status_macros.h>
#include <sys/stat.h>

#include <cerrno>
#include <optional>

#include "storage/buffered_writer.h"
#include "storage/nfs/pool.h"

namespace podring::storage {
namespace {

constexpr size_t kBlockBytes = size_t{4} << 20;

// Resolves the folders of `path`, but not its last name.
int ResolveFolders(NfsConnection& nfs, std::string& path) {
  std::string folder = Parent(path);
  Attributes attributes;
  if (const int error = nfs.Resolve(folder, attributes); error != 0) return error;
  path = Join(folder, Name(path));
  return S_ISDIR(attributes.mode) ? 0 : ENOTDIR;
}

absl::StatusOr<Entry> StatPath(NfsConnection& nfs, std::string& path, std::string_view uri) {
  Attributes attributes;
  const int error = nfs.Resolve(path, attributes);
  if (error == 0) return ToEntry(std::string(uri), attributes);
  if (error == ENOENT && ResolveFolders(nfs, path) == 0 && nfs.LinkStat(path, attributes) == 0 &&
      S_ISLNK(attributes.mode)) {
    return DanglingLink(uri);
  }
  return CannotReadNfs(nfs, uri, error);
}

int MakeParents(NfsConnection& nfs, std::string& path) {
  int error = ResolveFolders(nfs, path);
  if (error != ENOENT || path == "/") return error;
  std::string folder = Parent(path);
  error = MakeParents(nfs, folder);
  if (error == 0) error = nfs.MakeFolder(folder);
  return error == 0 || error == EEXIST ? ResolveFolders(nfs, path) : error;
}

int RemoveTree(NfsConnection& nfs, const std::string& path, const Attributes& attributes) {
  if (!S_ISDIR(attributes.mode)) return nfs.RemoveFile(path);
  NfsConnection::Children children;
  if (const int error = nfs.List(path, children); error != 0) return error;
  for (const auto& [name, child] : children) {
    const int error = RemoveTree(nfs, Join(path, name), child);
    if (error != 0 && error != ENOENT) return error;
  }
  return nfs.RemoveFolder(path);
}

absl::Status MoveFile(std::string_view from, std::string_view to) {
  std::optional<Attributes> moved;
  return WithNfs(from, [&](NfsConnection& nfs, std::string source) {
    std::string target = NfsPath(nfs, to);
    Attributes attributes;
    int error = target.empty() ? EXDEV : MakeParents(nfs, target);
    if (error == 0) error = ResolveFolders(nfs, source);
    if (error == 0) error = nfs.LinkStat(source, attributes);
    if (error == 0) {
      moved = attributes;
      error = nfs.Rename(source, target);
    }
    // An earlier attempt may have succeeded, and only its answer been lost.
    if (error == ENOENT && nfs.LinkStat(target, attributes) == 0 && attributes == moved) {
      error = 0;
    }
    return error == 0 ? absl::OkStatus() : CannotWriteNfs(nfs, to, error);
  });
}

absl::Status RemovePath(std::string_view uri) {
  return WithNfs(uri, [&](NfsConnection& nfs, std::string path) {
    Attributes attributes;
    int error = ResolveFolders(nfs, path);
    if (error == 0) error = nfs.LinkStat(path, attributes);
    if (error == 0) error = RemoveTree(nfs, path, attributes);
    const bool gone = error == 0 || error == ENOENT || error == ENOTDIR;
    return gone ? absl::OkStatus() : CannotWriteNfs(nfs, uri, error);
  });
}

class NfsWriter : public BufferedWriter {
 public:
  explicit NfsWriter(std::string_view uri) : uri_(uri) {}

  ~NfsWriter() override {
    if (exists_) RemovePath(Join(Parent(uri_), temporary_name_)).IgnoreError();
  }

  absl::Status Start() {
    return WithTemporary([&](NfsConnection& nfs, std::string path) {
      if (const int error = MakeParents(nfs, path); error != 0) return error;
      if (std::exchange(exists_, true)) nfs.RemoveFile(path);  // An earlier attempt's.
      return nfs.MakeFile(path);
    });
  }

 private:
  size_t BlockBytes() const override { return kBlockBytes; }

  absl::Status WriteBlock(std::string& block) override {
    const int64_t offset = std::exchange(size_, size_ + block.size());
    return WithTemporary([&](NfsConnection& nfs, const std::string& path) {
      return nfs.Write(path, offset, block);
    });
  }

  absl::Status Finish(std::string& rest) override {
    ABSL_RETURN_IF_ERROR(WriteBlock(rest));
    ABSL_RETURN_IF_ERROR(MoveFile(Join(Parent(uri_), temporary_name_), uri_));
    exists_ = false;
    return absl::OkStatus();
  }

  absl::Status WithTemporary(absl::FunctionRef<int(NfsConnection&, std::string)> attempt) {
    return WithNfs(uri_, [&](NfsConnection& nfs, const std::string& path) {
      const int error = attempt(nfs, Join(Parent(path), temporary_name_));
      return error == 0 ? absl::OkStatus() : CannotWriteNfs(nfs, uri_, error);
    });
  }

  const std::string uri_;
  const std::string temporary_name_ = TemporaryName();
  bool exists_ = false;
  int64_t size_ = 0;
};

class Nfs : public Backend {
 public:
  absl::StatusOr<Entry> Stat(std::string_view uri) override {
    absl::StatusOr<Entry> entry;
    ABSL_RETURN_IF_ERROR(WithNfs(uri, [&](NfsConnection& nfs, std::string path) {
      entry = StatPath(nfs, path, uri);
      return entry.status();
    }));
    return entry;
  }

  absl::StatusOr<std::vector<Entry>> List(std::string_view folder) override {
    std::vector<Entry> entries;
    ABSL_RETURN_IF_ERROR(WithNfs(folder, [&](NfsConnection& nfs, std::string path) -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const Entry self, StatPath(nfs, path, folder));
      if (!self.folder) return NotAFolder(folder);
      NfsConnection::Children children;
      if (const int error = nfs.List(path, children); error != 0) {
        return CannotReadNfs(nfs, folder, error);
      }
      entries.clear();
      for (const auto& [name, attributes] : children) {
        const std::string uri = Join(folder, name);
        if (Name(uri) != name) {
          return BadFile(uri, "has a question mark, which starts the options of nfs://; rename it");
        }
        std::string child = Join(path, name);
        ABSL_RETURN_IF_ERROR(AddToListing(
            name, S_ISLNK(attributes.mode) ? StatPath(nfs, child, uri) : ToEntry(uri, attributes),
            entries));
      }
      return absl::OkStatus();
    }));
    return entries;
  }

  absl::Status ReadAt(const Entry& file, int64_t offset, std::span<uint8_t> into) override {
    return WithNfs(file.uri, [&](NfsConnection& nfs, const std::string& path) {
      const int error = nfs.Read(path, offset, into);
      // A version never returns, so one that is still there was there throughout.
      Attributes attributes;
      const int stat_error = nfs.Stat(path, attributes);
      if (stat_error == ENOENT || stat_error == ENOTDIR || error == ENODATA ||
          (stat_error == 0 &&
           (attributes.Version() != file.version || attributes.inode != file.inode))) {
        return Changed(file.uri);
      }
      if (error == 0 && stat_error == 0) return absl::OkStatus();
      return CannotReadNfs(nfs, file.uri, error != 0 ? error : stat_error);
    });
  }

  absl::StatusOr<std::unique_ptr<Writer>> Create(std::string_view uri) override {
    auto writer = std::make_unique<NfsWriter>(uri);
    ABSL_RETURN_IF_ERROR(writer->Start());
    return writer;
  }

  absl::Status Move(const Entry& from, std::string_view to) override {
    return MoveFile(from.uri, to);
  }

  absl::Status Remove(std::string_view uri) override { return RemovePath(uri); }
};

}  // namespace

Backend& NfsBackend() {
  static absl::NoDestructor<Nfs> backend;
  return *backend;
}

}  // namespace podring::storage

#include "storage/storage.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "common/os/spool.h"
#include "common/text/one_of.h"
#include "storage/backend.h"
#include "storage/location.h"
#include "storage/posix.h"
#include "storage/read_log.h"
#include "storage/s3_variables.h"

namespace podring::storage {
namespace {

// Long enough to hide a request's latency, and short enough to be cheap to repeat.
constexpr size_t kPartBytes = size_t{4} << 20;
constexpr size_t kMaxParallelParts = 8;

absl::StatusOr<Backend*> BackendOf(std::string_view uri) {
  const Location location(uri);
  if (location.local() && location.path.empty()) {
    return absl::InvalidArgumentError("the path is empty; give a path, s3:// or nfs://");
  }
  if (location.s3() && location.server.find_first_of(":@") != std::string_view::npos) {
    // Not quoted, as it may hold keys.
    return absl::InvalidArgumentError(
        absl::StrCat("an S3 URI has a port or keys in place of its bucket; give s3://BUCKET/KEY, "
                     "and set ",
                     kS3Endpoint, ", ", kS3AccessKey, " and ", kS3SecretKey));
  }
  if (location.s3() && location.server.empty()) {
    return BadFile(uri, "names no bucket; give s3://BUCKET/KEY");
  }
  if (uri.find('\0') != std::string_view::npos) return BadFile(uri, "has a NUL; check the path");
  if (location.local()) return &LocalBackend();
  if (location.s3()) return &S3Backend();
  if (location.nfs()) return &NfsBackend();
  return BadFile(uri, absl::StrCat(location.scheme,
                                   ":// is not supported; give a path, file://, s3:// or nfs://"));
}

bool HasName(std::string_view uri) {
  const std::string name = Name(uri);
  return !name.empty() && name != "." && name != "..";
}

absl::Status ReadInParts(Backend& backend, const Entry& file, int64_t offset,
                         std::span<uint8_t> into) {
  std::atomic<size_t> next = 0;
  const auto read_parts = [&] {
    for (size_t start = 0; (start = next.fetch_add(kPartBytes)) < into.size();) {
      const std::span part = into.subspan(start, std::min(kPartBytes, into.size() - start));
      if (absl::Status status = backend.ReadAt(file, offset + start, part); !status.ok()) {
        next = into.size();
        return status;
      }
    }
    return absl::OkStatus();
  };
  const size_t parts = (into.size() + kPartBytes - 1) / kPartBytes;
  std::vector<std::future<absl::Status>> others(std::min(parts, kMaxParallelParts) - 1);
  for (auto& other : others) other = std::async(std::launch::async, read_parts);
  absl::Status status = read_parts();
  for (auto& other : others) status.Update(other.get());
  return status;
}

}  // namespace

bool IsHidden(const Entry& entry) {
  const std::string name = entry.name();
  return name.starts_with('.') ||
         IsOneOf(name, {"lost+found", "__MACOSX", "$RECYCLE.BIN", "System Volume Information",
                        "@eaDir", "#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot"});
}

absl::StatusOr<Entry> Stat(std::string_view uri) {
  ABSL_ASSIGN_OR_RETURN(Backend* const backend, BackendOf(uri));
  return backend->Stat(uri);
}

absl::StatusOr<std::vector<Entry>> List(std::string_view folder) {
  ABSL_ASSIGN_OR_RETURN(Backend* const backend, BackendOf(folder));
  ABSL_ASSIGN_OR_RETURN(std::vector<Entry> entries, backend->List(folder));
  // The URIs differ only in their names, but options would take part in the order.
  const size_t options = Location(folder).options.size();
  std::ranges::sort(entries, {}, [&](const Entry& entry) {
    return std::string_view(entry.uri).substr(0, entry.uri.size() - options);
  });
  return entries;
}

absl::StatusOr<std::vector<Entry>> ListIfAny(std::string_view folder) {
  absl::StatusOr<std::vector<Entry>> entries = List(folder);
  if (absl::IsNotFound(entries.status())) return std::vector<Entry>();
  return entries;
}

absl::Status ReadAt(const Entry& file, int64_t offset, std::span<uint8_t> into) {
  ABSL_ASSIGN_OR_RETURN(Backend* const backend, BackendOf(file.uri));
  if (file.folder) return NotAFile(file.uri);
  if (offset < 0 || offset > file.size || std::ssize(into) > file.size - offset) {
    return BadFile(file.uri,
                   absl::StrCat("has ", file.size, " bytes, too few to read ", into.size(),
                                " at byte ", offset, "; check that it is whole"));
  }
  if (into.empty()) return absl::OkStatus();
  ReadLog::Note(file, std::ssize(into));
  return IsRemote(file.uri) ? ReadInParts(*backend, file, offset, into)
                            : backend->ReadAt(file, offset, into);
}

absl::StatusOr<std::string> ReadFile(std::string_view uri, int64_t max_bytes) {
  ABSL_ASSIGN_OR_RETURN(const Entry file, Stat(uri));
  if (file.size > max_bytes) {
    return BadFile(uri, absl::StrCat("has ", file.size, " bytes, past the limit of ", max_bytes,
                                     "; check that it is the right file"));
  }
  std::string contents(file.size, '\0');
  ABSL_RETURN_IF_ERROR(
      ReadAt(file, 0, {reinterpret_cast<uint8_t*>(contents.data()), contents.size()}));
  return contents;
}

absl::StatusOr<absl::Cord> ReadLargeFile(std::string_view uri) {
  ABSL_ASSIGN_OR_RETURN(const Entry file, Stat(uri));
  Spool spool;
  std::vector<uint8_t> piece;
  for (int64_t offset = 0; offset < file.size; offset += kMostUnspooledBytes) {
    piece.resize(std::min(kMostUnspooledBytes, file.size - offset));
    ABSL_RETURN_IF_ERROR(ReadAt(file, offset, piece));
    spool.Append({reinterpret_cast<const char*>(piece.data()), piece.size()});
  }
  return spool.Finish();
}

absl::StatusOr<std::unique_ptr<Writer>> Create(std::string_view uri) {
  ABSL_ASSIGN_OR_RETURN(Backend* const backend, BackendOf(uri));
  if (!HasName(uri)) return NotAFile(uri);
  return backend->Create(uri);
}

absl::Status WriteFile(std::string_view uri, std::string_view contents) {
  return WriteFile(uri, CordOfView(contents));
}

absl::Status WriteFile(std::string_view uri, const absl::Cord& contents) {
  const auto write = [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Writer> writer, Create(uri));
    ABSL_RETURN_IF_ERROR(
        ForEachPiece(contents, [&](std::string_view piece) { return writer->Append(piece); }));
    return writer->Commit();
  };
  // A server that restarts may drop the upload, which then begins anew.
  constexpr int kTries = 4;
  absl::Status status = write();
  for (int tried = 1; tried < kTries && absl::IsAborted(status); ++tried) status = write();
  return status;
}

std::string TemporaryName() { return absl::StrCat(".podring-", UniqueWord(), ".tmp"); }

bool IsTemporaryName(std::string_view name) {
  return name.starts_with(".podring-") && name.ends_with(".tmp");
}

absl::Status CheckWritable(std::string_view folder) {
  ABSL_RETURN_IF_ERROR(BackendOf(folder).status());
  // A folder made for the attempt could not be removed safely, as another job may have moved in.
  // An object store makes none, and may grant access to this prefix alone.
  std::string nearest(folder);
  while (true) {
    const absl::StatusOr<Entry> entry = Stat(nearest);
    if (entry.ok() && !entry->folder) return NotAFolder(nearest);
    if (entry.ok() || (Location(nearest).s3() && !absl::IsInternal(entry.status()))) break;
    if (!absl::IsNotFound(entry.status()) || Parent(nearest) == nearest) return entry.status();
    nearest = Parent(nearest);
  }
  const std::string probe = Join(nearest, TemporaryName());
  absl::Status status = WriteFile(probe, "\n");
  if (status.ok()) status = Remove(probe);
  if (!status.message().starts_with(probe)) return status;
  return {status.code(), absl::StrCat(nearest, status.message().substr(probe.size()))};
}

absl::Status Move(std::string_view from, std::string_view to) {
  ABSL_ASSIGN_OR_RETURN(Backend* const backend, BackendOf(from));
  ABSL_ASSIGN_OR_RETURN(Backend* const target, BackendOf(to));
  if (backend != target || (IsRemote(from) && Location(from).server != Location(to).server)) {
    return BadFile(from, absl::StrCat("cannot be moved to ", to, "; stay on one server or bucket"));
  }
  ABSL_ASSIGN_OR_RETURN(const Entry file, backend->Stat(from));
  if (file.folder) return NotAFile(from);
  if (!HasName(to)) return NotAFile(to);
  return backend->Move(file, to);
}

absl::Status Remove(std::string_view uri) {
  ABSL_ASSIGN_OR_RETURN(Backend* const backend, BackendOf(uri));
  if (!HasName(uri)) return BadFile(uri, "will not be removed whole; name a folder in it");
  return backend->Remove(uri);
}

}  // namespace podring::storage

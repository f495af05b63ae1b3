// Files, wherever they are. Every function takes any of these, and may be called from any thread:
//
//   PATH, file://PATH, local://PATH    this machine's file system, mounts included
//   s3://BUCKET/KEY, s3a://BUCKET/KEY  an object store, set up by the variables in s3_variables.h
//   nfs://HOST/PATH[?OPTIONS]          an export that need not be mounted
//
// A fault that may pass is retried for a bounded time. Every error is one line that starts with the
// URI, and gives the cause and the fix:
// - NOT_FOUND, PERMISSION_DENIED, INVALID_ARGUMENT: the URI or the settings are wrong.
// - ABORTED: the file changed after it was listed.
// - RESOURCE_EXHAUSTED: the disk or the quota is full.
// - INTERNAL: the server stayed away. Never UNAVAILABLE, which stands for a lost executor.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/cord.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "storage/uri.h"

namespace podring::storage {

// One version of a file, or a folder. In an object store a folder is a prefix that has objects.
struct Entry {
  std::string uri;
  bool folder = false;
  int64_t size = 0;
  std::string version;  // Opaque, and the same on every machine that sees the file.
  // On a file system, these tell a file from a replacement of the same size and modification time.
  uint64_t inode = 0;
  int64_t ctime_nanoseconds = 0;

  std::string name() const { return Name(uri); }
};

// By a leading dot, or as a folder that an operating system or a NAS keeps among users' files.
bool IsHidden(const Entry& entry);

// Follows links. INVALID_ARGUMENT, without blocking, for something else, such as a FIFO.
absl::StatusOr<Entry> Stat(std::string_view uri);

// The files and folders directly in a folder, in byte order of their names. Anything else, such as
// a link to nothing, may stand for missing data and is INVALID_ARGUMENT, unless its name starts
// with a dot, when it is left out.
absl::StatusOr<std::vector<Entry>> List(std::string_view folder);

// The same, but a folder that does not exist is empty.
absl::StatusOr<std::vector<Entry>> ListIfAny(std::string_view folder);

// Fills `into`, which must lie within the file, from the listed version or not at all. A long range
// is fetched from a server in parallel parts.
absl::Status ReadAt(const Entry& file, int64_t offset, std::span<uint8_t> into);

// INVALID_ARGUMENT for a file of more than `max_bytes`.
absl::StatusOr<std::string> ReadFile(std::string_view uri, int64_t max_bytes);
// Of any size. It is a copy, as common/os/spool.h keeps one, so the file may change afterwards.
absl::StatusOr<absl::Cord> ReadLargeFile(std::string_view uri);

// A file in the making, which takes a bounded amount of memory. Readers see the old file until
// Commit succeeds, and then the whole new one, even after a power cut. Destroying it before then
// leaves no part of it behind.
class Writer {
 public:
  virtual ~Writer() = default;

  virtual absl::Status Append(std::string_view bytes) = 0;
  virtual absl::Status Commit() = 0;
};

// Makes the folders above the file, if need be.
absl::StatusOr<std::unique_ptr<Writer>> Create(std::string_view uri);

absl::Status WriteFile(std::string_view uri, std::string_view contents);
absl::Status WriteFile(std::string_view uri, const absl::Cord& contents);

// A hidden name that no other writer has, for a file or folder of work in progress.
std::string TemporaryName();
bool IsTemporaryName(std::string_view name);

// Tries to write where the folder is or would be, and leaves nothing behind. Only an attempt can
// tell: permission bits know nothing of read-only mounts, quotas or a server's rules.
absl::Status CheckWritable(std::string_view folder);

// Moves a file within one file system or bucket, over any file at `to`, making folders if need be.
absl::Status Move(std::string_view from, std::string_view to);

// Removes a file, or a folder with all in it, following no link. OK if there is none. It refuses
// a whole bucket or file system, and a path that ends in . or ..
absl::Status Remove(std::string_view uri);

}  // namespace podring::storage

#include "driver/job/import_cache.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "storage/storage.h"

namespace podring {
namespace {

std::string VersionsOf(const std::vector<std::string>& files) {
  std::string versions;
  for (const std::string& file : files) {
    const storage::Entry entry = storage::Stat(file).value_or(storage::Entry());
    absl::StrAppend(&versions, entry.version, " ", entry.inode, " ", entry.ctime_nanoseconds, "\n");
  }
  return versions;
}

}  // namespace

const proto::SavedModel* ImportCache::Find(const std::string& request) {
  const Entry* entry = entries_.Find(request);
  return entry != nullptr && entry->versions == VersionsOf(entry->files) ? &entry->model : nullptr;
}

void ImportCache::Put(std::string request, std::vector<std::string> files, proto::SavedModel model,
                      absl::Time read_since) {
  for (const std::string& file : files) {
    const int64_t changed = storage::Stat(file).value_or(storage::Entry()).ctime_nanoseconds;
    if (absl::FromUnixNanos(changed) > read_since) return;
  }
  std::string versions = VersionsOf(files);
  entries_.Put(
      std::move(request),
      {.files = std::move(files), .versions = std::move(versions), .model = std::move(model)});
}

}  // namespace podring

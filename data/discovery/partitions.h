// Tables that Hive, Spark and pyarrow spread over folders such as year=2024/city=Oslo.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string_view>
#include <vector>

#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring {

bool IsPartition(std::string_view folder);  // By its name.
inline bool IsPartitionFolder(const storage::Entry& entry) {
  return entry.folder && IsPartition(entry.uri);
}

// The folders' names become its last columns. Adds all that it finds in them to `files`. Null if
// they have no samples.
absl::StatusOr<std::unique_ptr<Source>> OpenPartitions(const std::vector<storage::Entry>& folders,
                                                       const ReadOptions& options,
                                                       std::vector<storage::Entry>& files);

}  // namespace podring

#include "data/discovery/logged_tables.h"

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <vector>

#include "data/discovery/partitions.h"
#include "storage/location.h"

namespace podring {
namespace {

struct TableKind {
  std::string_view name;
  std::string_view log;  // The folder in the table's root.
  std::string_view spark_format;
};

constexpr TableKind kDelta = {
    .name = "a Delta table", .log = "_delta_log", .spark_format = "delta"};
constexpr TableKind kHudi = {.name = "a Hudi table", .log = ".hoodie", .spark_format = "hudi"};
constexpr TableKind kIceberg = {
    .name = "an Iceberg table", .log = "metadata", .spark_format = "iceberg"};
constexpr TableKind kSparkStream = {
    .name = "the output of a Spark stream", .log = "_spark_metadata", .spark_format = "parquet"};

// In each partition, with the base files' extension or with none.
constexpr std::string_view kHudiPartitionMarker = ".hoodie_partition_metadata";

// `root` is empty if it is not known.
absl::Status TableRefusal(const std::string& folder, const TableKind& kind,
                          const std::string& root) {
  return storage::BadFile(
      folder,
      absl::StrCat(root == folder ? "is " : "is part of ", kind.name,
                   root == folder || root.empty() ? "" : " at " + root,
                   ", whose files may hold deleted or uncommitted rows, and podring does not read "
                   "its log, ",
                   kind.log, "; write the live rows to a new folder, as with spark.read.format(\"",
                   kind.spark_format, "\").load(TABLE).write.parquet(FOLDER)"));
}

// What the user may not see counts as absent, but a server that fails is no answer.
absl::StatusOr<bool> HasLog(const std::string& root, const TableKind& kind) {
  const std::string log = storage::Join(root, kind.log);
  const absl::StatusOr<storage::Entry> entry = storage::Stat(log);
  if (absl::IsInternal(entry.status())) return entry.status();
  if (!entry.ok() || !entry->folder) return false;
  if (kind.log != kIceberg.log) return true;

  // Anyone may call a folder "metadata".
  const absl::StatusOr<std::vector<storage::Entry>> listing = storage::List(log);
  if (absl::IsInternal(listing.status())) return listing.status();
  return listing.ok() && std::ranges::any_of(*listing, [](const storage::Entry& file) {
           return absl::StrContains(file.name(), ".metadata.json");
         });
}

// So that the folders above it are its own, however it was named.
std::string WithoutLinks(const std::string& folder) {
  const storage::Location location(folder);
  if (!location.local()) return folder;
  std::error_code error;
  const std::filesystem::path path = std::filesystem::canonical(location.path, error);
  return error ? folder : path.string();
}

// Delta's files may be at any depth, Iceberg's are under data/, and a stream's are in partitions.
absl::Status RefuseTableAbove(const std::string& folder) {
  bool only_partitions = true;
  for (std::string child = WithoutLinks(folder); storage::Parent(child) != child;
       child = storage::Parent(child)) {
    only_partitions = only_partitions && IsPartition(child);
    std::vector<TableKind> kinds = {kDelta};
    if (storage::Name(child) == "data") kinds.push_back(kIceberg);
    if (only_partitions) kinds.push_back(kSparkStream);
    const std::string root = storage::Parent(child);
    for (const TableKind& kind : kinds) {
      ABSL_ASSIGN_OR_RETURN(const bool found, HasLog(root, kind));
      if (found) return TableRefusal(folder, kind, root);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RefuseLoggedTable(const std::string& folder, std::span<const storage::Entry> listing) {
  for (const TableKind& kind : {kDelta, kHudi, kIceberg, kSparkStream}) {
    if (std::ranges::count(listing, kind.log, &storage::Entry::name) == 0) continue;
    ABSL_ASSIGN_OR_RETURN(const bool found, HasLog(folder, kind));
    if (found) return TableRefusal(folder, kind, folder);
  }
  // Looking above costs requests, which most datasets are spared.
  bool may_be_within = IsPartition(WithoutLinks(folder));
  for (const storage::Entry& entry : listing) {
    const std::string name = entry.name();
    if (name.starts_with(kHudiPartitionMarker)) return TableRefusal(folder, kHudi, "");
    if (entry.folder ? IsPartition(entry.uri) : name.ends_with(".parquet")) may_be_within = true;
  }
  return may_be_within ? RefuseTableAbove(folder) : absl::OkStatus();
}

}  // namespace podring

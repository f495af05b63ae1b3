#include "data/prepare/publish.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/os/parallel.h"
#include "data/discovery/manifest.h"
#include "data/discovery/prepared_layout.h"
#include "data/own_inputs.h"
#include "data/schema.h"

namespace podring {
namespace {

using storage::Entry;

constexpr int kMovesAtOnce = 8;

// Replacing a split removes all that is in its folder, which must therefore be some job's output.
absl::Status CheckHoldsOnlyParts(const std::string& folder) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Entry> listing, storage::ListIfAny(folder));
  for (const Entry& entry : listing) {
    const std::string name = entry.name();
    const bool written_by_job =
        entry.folder ? name.starts_with(kStagingPrefix)
                     : name.starts_with("part-") || name.starts_with('_') || name.starts_with('.');
    if (!written_by_job) {
      return storage::BadFile(entry.uri,
                              "is no part of a prepared dataset, and would be lost; move it, or "
                              "choose another --output");
    }
  }
  return absl::OkStatus();
}

// One split in one format.
struct Transfer {
  std::vector<Entry> parts;  // Staged.
  std::string folder;
  std::string_view label_column;
  std::optional<uint32_t> crc32c;
};

absl::Status Replace(const Transfer& transfer, proto::Manifest manifest) {
  manifest.set_label_column(transfer.label_column);
  if (transfer.crc32c) manifest.set_crc32c(*transfer.crc32c);
  // With a manifest and no marker, podring refuses the folder.
  ABSL_RETURN_IF_ERROR(storage::Remove(storage::Join(transfer.folder, kSuccessName)));
  ABSL_RETURN_IF_ERROR(WriteManifest(transfer.folder, manifest));
  ABSL_RETURN_IF_ERROR(ParallelFor(std::ssize(transfer.parts), kMovesAtOnce, [&](int64_t index) {
    const Entry& part = transfer.parts[index];
    return storage::Move(part.uri, storage::Join(transfer.folder, part.name()));
  }));

  std::set<std::string> current = {std::string(kManifestName)};
  for (const Entry& part : transfer.parts) current.insert(part.name());
  ABSL_ASSIGN_OR_RETURN(const std::vector<Entry> listing, storage::List(transfer.folder));
  for (const Entry& entry : listing) {
    if (!current.contains(entry.name())) {
      ABSL_RETURN_IF_ERROR(storage::Remove(entry.uri));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ClaimDestination(const proto::Destination& destination) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<OutputFormat> formats, FormatsOf(destination));
  ABSL_ASSIGN_OR_RETURN(const std::vector<Entry> listing, storage::ListIfAny(destination.uri()));
  for (const Entry& entry : listing) {
    const auto format = std::ranges::find(formats, entry.name(), &OutputFormat::folder);
    if (format == formats.end()) continue;
    for (int split = 0; split < std::ssize(kSplitFolders); ++split) {
      const std::string folder = format->SplitFolder(destination.uri(), split);
      ABSL_RETURN_IF_ERROR(CheckHoldsOnlyParts(folder));
      ABSL_RETURN_IF_ERROR(CheckSparesInputs("--output", folder, {.data = destination.input()}));
    }
    if (destination.overwrite()) continue;
    return storage::Fault(absl::StatusCode::kAlreadyExists, entry.uri,
                          "exists; pass --overwrite to replace it, or choose another --output");
  }

  proto::Destination any_run = destination;
  any_run.clear_run_id();
  const std::string staging_prefix = storage::Name(StagingRoot(any_run));
  for (const Entry& entry : listing) {
    if (entry.name().starts_with(staging_prefix)) {
      ABSL_RETURN_IF_ERROR(storage::Remove(entry.uri));
    }
  }
  ABSL_RETURN_IF_ERROR(storage::WriteFile(storage::Join(StagingRoot(destination), "trial"), ""));
  return storage::Remove(StagingRoot(destination));
}

absl::Status Publish(const proto::Preparation& plan) {
  const proto::Destination& destination = plan.destination();
  const std::string staging = StagingRoot(destination);
  ABSL_ASSIGN_OR_RETURN(const std::vector<OutputFormat> formats, FormatsOf(destination));
  const int splits = plan.survey().splits_size();

  std::vector<Transfer> transfers;
  for (const OutputFormat& format : formats) {
    for (int split = 0; split < splits; ++split) {
      Transfer& transfer = transfers.emplace_back(Transfer{
          .folder = format.SplitFolder(destination.uri(), split),
          .label_column = plan.survey().schema().labels().empty() ? plan.survey().label_column()
                                                                  : format.label_column,
          .crc32c = plan.survey().has_table()
                        ? std::nullopt
                        : std::optional(plan.survey().splits(split).crc32c())});
      // By name, as NFS may answer a listing from a cache that is older than the parts.
      transfer.parts.resize(destination.partitions());
      ABSL_RETURN_IF_ERROR(
          ParallelFor(destination.partitions(), kMovesAtOnce, [&](int64_t partition) {
            absl::StatusOr<Entry> part = storage::Stat(format.Part(staging, split, partition));
            if (part.ok()) transfer.parts[partition] = *part;
            if (!absl::IsNotFound(part.status())) return part.status();
            return storage::BadFile(destination.uri(),
                                    "lacks a part that was just written; give all executors the "
                                    "same volume there, and run one `data prepare` at a time");
          }));
    }
  }

  proto::Manifest manifest;
  const proto::Schema& schema = plan.survey().schema();
  manifest.set_parts(destination.partitions());
  if (schema.labels().empty()) {
    *manifest.mutable_columns() = schema.inputs();
    for (proto::Field& column : *manifest.mutable_columns()) column.clear_columns();
  } else {
    *manifest.mutable_shape() = ShapeOf(schema.inputs(0)).ToProto();
    manifest.set_classes(plan.survey().classes());
    manifest.set_sixteen_bit(schema.inputs(0).sixteen_bit());
    *manifest.mutable_class_names() = schema.class_names();
  }
  const std::string marker = storage::Join(destination.uri(), kSuccessName);
  ABSL_RETURN_IF_ERROR(storage::Remove(marker));
  for (const Transfer& transfer : transfers) ABSL_RETURN_IF_ERROR(Replace(transfer, manifest));
  for (const OutputFormat& format : formats) {
    if (splits == 1) {
      ABSL_RETURN_IF_ERROR(storage::Remove(format.SplitFolder(destination.uri(), 1)));
    }
  }
  ABSL_RETURN_IF_ERROR(storage::Remove(staging));
  for (const Transfer& transfer : transfers) {
    ABSL_RETURN_IF_ERROR(storage::WriteFile(storage::Join(transfer.folder, kSuccessName), ""));
  }
  return storage::WriteFile(marker, "");
}

}  // namespace podring

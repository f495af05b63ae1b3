// The files beside a prepared split's parts. Spark and pyarrow pass over such names too.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <span>
#include <string_view>

#include "proto/data.pb.h"
#include "storage/storage.h"

namespace podring {

inline constexpr std::string_view kManifestName = "_podring.json";
inline constexpr std::string_view kSuccessName = "_SUCCESS";
inline constexpr std::string_view kStagingPrefix = "_temporary";

absl::Status WriteManifest(std::string_view folder, proto::Manifest manifest);

// The manifest in a folder's listing, if any. Refuses a folder whose writer has not finished.
absl::StatusOr<std::optional<proto::Manifest>> ReadManifest(
    std::span<const storage::Entry> listing);

}  // namespace podring

#pragma once

#include <absl/status/status.h>

#include <filesystem>

#include "proto/control.pb.h"

namespace podring {

// Writes the files under `folder`, in place of any that are there. If a path leaves the folder,
// even by a link, nothing is written and the error is INVALID_ARGUMENT.
absl::Status PlaceFiles(const proto::PlaceFiles& command, const std::filesystem::path& folder);

}  // namespace podring

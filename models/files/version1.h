// Brings what format version 1 stored up to date. No other code knows of that version.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "proto/model.pb.h"

namespace podring {

// `message` is a SavedModel of proto/version1.proto. A fault is one line, to follow "FILE: ".
absl::StatusOr<proto::SavedModel> MigrateSavedModel(std::string_view message);

}  // namespace podring

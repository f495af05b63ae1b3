// A .podring file: the eight bytes "PODRING\n", a SavedModel of proto/model.proto, and the CRC32C
// of that message in four little-endian bytes.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "proto/model.pb.h"

namespace podring {

bool IsSavedModel(std::string_view bytes);

// A fault is a one-line INVALID_ARGUMENT, written to follow "FILE: ".
absl::StatusOr<proto::SavedModel> ParseSavedModel(std::string_view bytes);

std::string SerializeSavedModel(proto::SavedModel saved);

}  // namespace podring

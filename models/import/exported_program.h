#pragma once

#include <absl/status/statusor.h>

#include "models/files/zip.h"
#include "proto/model.pb.h"

namespace podring {

// Reads what torch.export.save writes. A fault is a one-line INVALID_ARGUMENT, written to follow
// "FILE: ".
absl::StatusOr<proto::Trace> ReadExportedProgram(const ZipMembers& archive);

}  // namespace podring

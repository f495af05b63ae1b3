#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/cord.h>

#include <optional>
#include <string_view>

#include "models/import/trace_analyzer.h"

namespace podring {

// Imports a torch.export archive, a TorchScript file or a trace, whichever `bytes` hold.
//
// A fault is one line, written to follow "FILE: ". It is FAILED_PRECONDITION if the file does not
// say what its inputs are and there is no `catalog`, and otherwise INVALID_ARGUMENT.
absl::StatusOr<proto::SavedModel> ImportModel(const absl::Cord& bytes,
                                              const std::optional<proto::Catalog>& catalog,
                                              const TraceAnalyzer& analyzer);

}  // namespace podring

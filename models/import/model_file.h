#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string_view>

#include "models/import/trace_analyzer.h"

namespace podring {

// Imports a torch.export archive, a TorchScript file or a trace, whichever `bytes` hold.
//
// A fault is one line, written to follow "FILE: ". It is FAILED_PRECONDITION if the file does not
// say what its input's shape is and `shape` is missing, and otherwise INVALID_ARGUMENT.
absl::StatusOr<proto::SavedModel> ImportModel(std::string_view bytes, std::optional<Shape> shape,
                                              const TraceAnalyzer& analyzer);

}  // namespace podring

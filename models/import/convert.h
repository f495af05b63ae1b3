#pragma once

#include <absl/status/statusor.h>

#include "models/import/trace_analyzer.h"
#include "proto/model.pb.h"

namespace podring {

// Turns a trace into a graph and its weights. A fault is a one-line INVALID_ARGUMENT, written to
// follow "FILE: ". What the analyzer throws passes through.
absl::StatusOr<proto::SavedModel> ConvertTrace(proto::Trace trace, const TraceAnalyzer& analyzer);

}  // namespace podring

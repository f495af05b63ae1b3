#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "executor/engine/stage.h"
#include "models/import/trace_analyzer.h"

namespace podring {

// LibTorch's backend lives in a module that is loaded here on first use: its libraries take longer
// to load than everything else that precedes a job's first step, and more memory than a small job.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const BackendOptions& options);

// It loads that module too.
absl::StatusOr<std::unique_ptr<TraceAnalyzer>> MakeTraceAnalyzer();

}  // namespace podring

// LibTorch is in a module that is loaded on first use: its libraries take longer to load than
// everything else that precedes a job's first step, and more memory than a small job.
#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "executor/engine/stage.h"
#include "models/import/trace_analyzer.h"

namespace podring {

// Runs any calls, on row-major tensors.
absl::StatusOr<std::unique_ptr<Stage>> MakeLibTorchStage(const StageContext& context);

absl::StatusOr<std::unique_ptr<TraceAnalyzer>> MakeTraceAnalyzer();

}  // namespace podring

// The module's entry points. The caller owns the results.
extern "C" podring::Stage* PodringNewLibTorchStage(const podring::StageContext& context);
extern "C" podring::TraceAnalyzer* PodringNewTraceAnalyzer();

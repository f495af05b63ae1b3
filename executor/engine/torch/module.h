// The entry points of libpodring_torch.so, the only code that links LibTorch.
#pragma once

#include "executor/engine/stage.h"
#include "models/import/trace_analyzer.h"

// The caller owns the results.
extern "C" podring::Backend* PodringNewTorchBackend(int capacity);
extern "C" podring::TraceAnalyzer* PodringNewTraceAnalyzer();

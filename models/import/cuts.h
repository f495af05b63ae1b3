// Turns an analyzed trace into a function that tells the engine where it may cut stages.
#pragma once

#include <span>

#include "models/import/trace_analyzer.h"

namespace podring {

// The calls that compute `outputs`, marked as proto::Call describes. Those that have no effect are
// left out, and in evaluation so are those that only change variables.
//
// A cut is allowed where all that crosses it is a batch: a tensor of any dtype that has the samples
// as its first dimension.
proto::Function MarkCuts(const TraceAnalysis& analysis, std::span<const proto::Value> outputs,
                         const VariableList& variables, bool training,
                         const TraceAnalyzer& analyzer);

}  // namespace podring

#pragma once

#include "models/import/trace_analysis.h"
#include "proto/graph.pb.h"

namespace podring {

// The nodes that compute `result`: one of its own for each call that has a tuned stage, and a
// program for each run of calls between them. Calls that have no effect are left out, and in
// evaluation so are those that only change variables.
//
// A program is cut off only where all that crosses the cut is a batch of floats.
proto::Nodes Lower(const TraceAnalysis& analysis, int result, const VariableList& variables,
                   bool training);

}  // namespace podring

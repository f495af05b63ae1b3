#pragma once

#include <optional>

#include "models/import/trace_analysis.h"
#include "proto/model.pb.h"

namespace podring {

// Writes each mean of the loss whose denominator depends on the data as a sum divided by a count.
// Those are cross-entropy and NLL with weights or with targets that may be ignored, and means of
// values that a mask selects. A count of 0 gives 0, where PyTorch gives NaN.
//
// Nothing if there is no such mean. The new calls are yet to be completed.
std::optional<proto::Trace::Function> SplitMeans(const TraceAnalysis& analysis,
                                                 bool target_is_class);

}  // namespace podring

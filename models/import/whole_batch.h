#pragma once

#include <optional>

#include "models/import/trace_analysis.h"

namespace podring {

// Marks the calls of the loss so that its mean over a batch's slices, weighted by their samples, is
// the loss of the whole batch, and likewise its gradient. The analysis has been through SplitMeans.
//
// That can be done if the loss is linear in each reduction over the batch that has a gradient. A
// slice then stands in for the whole batch in those reductions: a mean as it is, and a sum scaled
// up. Reductions without a gradient become totals of all slices, and may be used in any way.
//
// Nothing if the loss is not of that form, as Dice and contrastive losses are not.
std::optional<TraceAnalysis> ForWholeBatch(const TraceAnalysis& analysis);

}  // namespace podring

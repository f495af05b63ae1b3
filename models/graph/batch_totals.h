// The totals over a whole batch that a model's own loss reads, such as the count of pixels that are
// not ignored. Call.Reduction in proto/program.proto describes them.
#pragma once

#include <cstdint>

#include "models/graph/model.h"
#include "proto/program.pb.h"

namespace podring {

// The most numbers in the totals of one list of nodes.
inline constexpr int64_t kMaxTotals = 1 << 16;

bool IsTotal(const proto::Call& call);

// How many numbers the call's total has, or 0 if it is none.
int64_t TotalSize(const proto::Call& call);

// Totals lie in one array in the order of their calls. Those of the node start here.
int64_t TotalsOffset(const Model& model, int node);

// What it takes to measure the totals of the nodes that a model shows.
struct TotalsPlan {
  int64_t size = 0;
  int rounds = 0;
  // Whether they need a whole forward pass. Otherwise they follow from the targets and the input.
  bool needs_layers = false;
};
TotalsPlan PlanTotals(const Model& model);

// Whether a podring that knows nothing of Call.Reduction would compute another loss.
bool ReadsWholeBatch(const proto::Graph& graph);

}  // namespace podring

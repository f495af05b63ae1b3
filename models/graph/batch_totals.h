// The totals over a whole batch that a model's own loss reads, such as the count of pixels that are
// not ignored. Call.Reduction in proto/graph.proto describes them.
#pragma once

#include <cstdint>

#include "models/graph/model.h"
#include "proto/graph.pb.h"

namespace podring {

// The most numbers in the totals of one function.
inline constexpr int64_t kMaxTotals = 1 << 16;

bool IsTotal(const proto::Call& call);

// How many numbers the call's total has, or 0 if it is none.
int64_t TotalSize(const proto::Call& call);

// Totals lie in one array in the order of their calls. That of this call starts here.
int64_t TotalsOffset(const Model& model, int call);

// What it takes to measure the totals of the function that a model shows.
struct TotalsPlan {
  int64_t size = 0;
  int rounds = 0;
  // If so, they need a whole forward pass, since any earlier call may change a buffer.
  bool reads_buffers = false;
};
TotalsPlan PlanTotals(const Model& model);

}  // namespace podring

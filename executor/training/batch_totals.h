#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <span>
#include <vector>

#include "executor/collective/process_group.h"
#include "models/graph/batch_totals.h"

namespace podring {

// The totals over all replicas that a model's own loss reads. Every executor adds the replicas'
// parts in the same order, so the totals do not depend on where the replicas run.
class BatchTotals {
 public:
  // Adds a replica's part of each total to `part`.
  using MeasureReplica = absl::FunctionRef<absl::Status(int replica, std::span<double> part)>;

  explicit BatchTotals(const TotalsPlan& plan) : plan_(plan) {}

  // Every executor of the group calls it. It does nothing for a loss without totals.
  absl::Status Measure(const ProcessGroup& group, MeasureReplica measure);

  // For Pass::totals. While they are measured, those of the previous round, or none.
  std::span<const double> values() const { return values_; }

 private:
  TotalsPlan plan_;
  std::vector<double> parts_;  // [replica][total]
  std::vector<double> values_;
};

}  // namespace podring

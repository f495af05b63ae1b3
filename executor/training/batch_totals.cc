#include "executor/training/batch_totals.h"

#include <absl/status/status_macros.h>

#include "executor/collective/all_gather.h"

namespace podring {

absl::Status BatchTotals::Measure(const ProcessGroup& group, MeasureReplica measure) {
  const Placement& placement = group.placement;
  const int64_t size = plan_.size;
  values_.clear();
  for (int round = 0; size > 0 && round < plan_.rounds; ++round) {
    parts_.assign(placement.replicas * size, 0);
    const Range hosted = placement.hosted();
    for (auto replica = static_cast<int>(hosted.begin); replica < hosted.end; ++replica) {
      ABSL_RETURN_IF_ERROR(group.CheckIntact());
      ABSL_RETURN_IF_ERROR(measure(replica, std::span(parts_).subspan(replica * size, size)));
    }
    ABSL_RETURN_IF_ERROR(AllGather(group, std::span(parts_), [&](int rank) {
      const Range replicas = placement.Hosted(rank);
      return Range{.begin = replicas.begin * size, .end = replicas.end * size};
    }));
    values_.assign(size, 0);
    for (int64_t i = 0; i < std::ssize(parts_); ++i) values_[i % size] += parts_[i];
  }
  return absl::OkStatus();
}

}  // namespace podring

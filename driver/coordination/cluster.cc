#include "driver/coordination/cluster.h"

#include <absl/strings/str_format.h>

namespace podring {

absl::Status CheckScale(int executors, Cluster::Bounds bounds) {
  if (bounds.least <= executors && executors <= bounds.most) return absl::OkStatus();
  if (executors > kMaxExecutors && bounds.most == kMaxExecutors) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a job can have at most %d executors, not %d; ask for fewer", kMaxExecutors, executors));
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "the job can have from %d to %d executors, not %d; start it with %s", bounds.least,
      bounds.most, executors,
      executors < bounds.least ? "a lower --min-executors"
                               : "a higher --max-executors, and at least as many --replicas"));
}

}  // namespace podring

#pragma once

#include <cstdint>
#include <vector>

#include "common/os/limits.h"
#include "executor/engine/workers.h"
#include "proto/control.pb.h"

namespace podring {

// An executor's share of its host. Executors that see each other's processes were started together
// and share their limits, while a pod has its own.
class HostShare {
 public:
  HostShare(const proto::Setup& setup, bool shares_host);

  // Divides the cores anew, for a group of another size. The memory stays as it was.
  void Move(int slot, int slots);

  Workers& workers() { return workers_; }
  const ThreadBudget& budget() const { return budget_; }
  int64_t memory_bytes() const { return memory_bytes_; }  // For the data and the model.

 private:
  const bool shares_host_;
  // From before the process confined itself.
  const Limits limits_ = ProcessLimits();
  const std::vector<int> cpus_;
  int64_t memory_bytes_;
  ThreadBudget budget_;
  std::vector<int> own_cpus_;
  Workers workers_;
};

}  // namespace podring

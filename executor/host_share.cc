#include "executor/host_share.h"

#include <algorithm>
#include <utility>

#include "executor/host/scheduling.h"

namespace podring {
namespace {

// What the program, its libraries, and its buffers for reading and sending take. A larger job has
// larger ones.
int64_t OwnBytes(int64_t memory_bytes) {
  constexpr int64_t kLeast = 64 << 20;
  constexpr int64_t kMost = 256 << 20;
  return std::min(std::clamp(memory_bytes / 6, kLeast, kMost), memory_bytes / 2);
}

}  // namespace

HostShare::HostShare(const proto::Setup& setup, bool shares_host)
    : shares_host_(shares_host),
      cpus_(AllowedCpus()),
      memory_bytes_(limits_.memory_bytes / (shares_host ? setup.slots() : 1)),
      workers_({.parts = setup.cluster().executor_cores()}) {
  if (const int64_t given = setup.cluster().executor_memory_bytes(); given > 0) {
    memory_bytes_ = std::min(memory_bytes_, given);
  }
  memory_bytes_ -= OwnBytes(memory_bytes_);
  Move(setup.slot(), setup.slots());
}

void HostShare::Move(int slot, int slots) {
  const int sharers = shares_host_ ? slots : 1;
  budget_ = BudgetThreads(limits_.cores, sharers, workers_.parts());
  const std::vector<int> share = ShareOfCpus(cpus_, shares_host_ ? slot : 0, sharers);
  if (std::exchange(own_cpus_, share) != share) ConfineProcess(share.empty() ? cpus_ : share);
  workers_.Rearrange(
      {.parts = workers_.parts(), .threads = budget_.threads, .spin = budget_.spin, .cpus = share});
}

}  // namespace podring

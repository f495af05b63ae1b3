// The two processes of the benchmark, which end only when they are killed.
#pragma once

#include <absl/status/status.h>

#include <atomic>

namespace podring::crowd {

// The executors' process reads datagrams from a socket: the driver's address, the job's
// credentials, and then any number of these.
struct Wish {
  enum class Kind { kLaunch, kKill };

  Kind kind = Kind::kLaunch;
  int executor = 0;
};

// Counts over all executors and rings, in memory that the observer shares.
struct Tally {
  std::atomic<int> joins = 0;        // Commands to join a ring that have arrived.
  std::atomic<int> first_steps = 0;  // Commits that were the first in a ring.
};

// The real coordinator, which trains without end. It returns only with an error.
absl::Status RunDriver(int executors, int socket);

// Each executor is two threads, with its own connection and the real GroupMember, TrainingLoop and
// ring.
void RunExecutors(int executors, int socket, Tally& tally);

}  // namespace podring::crowd

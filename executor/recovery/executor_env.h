#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <memory>

#include "executor/collective/port.h"
#include "executor/collective/process_group.h"
#include "proto/control.pb.h"

namespace podring {

// The clock and the network as an executor's part in the protocol sees them, so that it also runs
// in a simulation.
class ExecutorEnv {
 public:
  virtual ~ExecutorEnv() = default;

  virtual absl::Time Now() = 0;

  // To the driver, under the serial of the command in hand. It does not wait.
  virtual void Send(proto::Report report) = 0;

  // Whether a further command has arrived. It is asked in every step.
  virtual bool CommandWaits() = 0;
  virtual absl::Duration poll_period() const { return kPollPeriod; }

  virtual absl::StatusOr<std::unique_ptr<Port>> OpenPort(int64_t generation,
                                                         bool shared_memory) = 0;

  // Takes this rank's share of the host. Returns whether the calling thread has a core to itself.
  virtual bool TakeHostShare(int rank, int executors) = 0;
};

}  // namespace podring

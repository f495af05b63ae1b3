#pragma once

#include <absl/time/time.h>

#include <memory>
#include <optional>
#include <string>

#include "driver/coordination/event.h"
#include "proto/control.pb.h"

namespace podring {

// A command in parts, so that a model or a job's files are held once, however many executors they
// are on their way to. Protobuf merges `common` and `own` when one follows the other.
struct OutgoingCommand {
  absl::Cord bulk;                            // As common/rpc/bulk.h takes it from `common`.
  std::shared_ptr<const std::string> common;  // A serialized Command.
  proto::Command own;
};

// The clock and the network as the driver's part in the protocol sees them, so that it also runs in
// a simulation. Only Await waits.
class ControlChannel {
 public:
  virtual ~ControlChannel() = default;

  virtual absl::Time Now() = 0;

  // The next event, or none if the deadline comes first. It may also give up sooner.
  virtual std::optional<Event> Await(absl::Time deadline) = 0;

  // These pass over an executor whose stream has ended: an event tells of that.
  virtual void Send(int executor, const OutgoingCommand& outgoing) = 0;
  // Ends its stream, which makes it exit.
  virtual void Dismiss(int executor) = 0;
};

}  // namespace podring

#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "driver/cluster.h"
#include "driver/event_queue.h"
#include "proto/control.pb.h"

namespace podring {

// The driver's end of the executors' streams (proto/control.proto). It admits each executor once,
// and turns what arrives into events. No method waits for an executor.
class ControlServer {
 public:
  // `events` must outlive the server.
  static absl::StatusOr<std::unique_ptr<ControlServer>> Start(int executors,
                                                              const Cluster::Endpoint& endpoint,
                                                              const std::string& credentials,
                                                              EventQueue& events);

  virtual ~ControlServer() = default;

  // The HOST:PORT that executors dial.
  virtual const std::string& address() const = 0;

  // These pass over an executor whose stream has ended: an event tells of that.
  virtual void Send(int executor, const proto::Command& command) = 0;
  virtual void Broadcast(const proto::Command& command) = 0;

  // Ends every stream, including any that is opened later, which makes executors exit.
  virtual void Dismiss() = 0;
};

}  // namespace podring

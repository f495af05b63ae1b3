#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "driver/event_queue.h"
#include "proto/control.pb.h"

namespace podring {

// The driver's end of the executors' streams (proto/control.proto). It admits each executor once,
// and turns what arrives into events. No method waits for an executor.
class ControlServer {
 public:
  // Listens on a free port of the loopback interface. `events` must outlive the server.
  static absl::StatusOr<std::unique_ptr<ControlServer>> Start(int executors, std::string token,
                                                              EventQueue& events);

  virtual ~ControlServer() = default;

  virtual const std::string& address() const = 0;

  // Does nothing if the executor's stream has ended: an event tells of that.
  virtual void Send(int executor, std::shared_ptr<const proto::Command> command) = 0;

  // Ends every stream, including any that is opened later, which makes executors exit.
  virtual void Dismiss() = 0;
};

}  // namespace podring

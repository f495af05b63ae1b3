#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "driver/coordination/cluster.h"
#include "driver/coordination/control_channel.h"

namespace podring {

// The driver's end of the executors' streams (proto/control.proto). It admits each executor once,
// and turns what arrives into events.
class ControlServer : public ControlChannel {
 public:
  // An executor that has been silent for `timeout` is disconnected.
  static absl::StatusOr<std::unique_ptr<ControlServer>> Start(const Cluster::Endpoint& endpoint,
                                                              const std::string& credentials,
                                                              absl::Duration timeout);

  // The HOST:PORT that executors dial.
  virtual const std::string& address() const = 0;

  // From any thread.
  virtual void Post(Event event) = 0;

  // Ends every stream, including any that is opened later.
  virtual void DismissAll() = 0;
};

}  // namespace podring

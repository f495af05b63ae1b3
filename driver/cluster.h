#pragma once

#include <absl/status/status.h>

#include <functional>
#include <string>

#include "proto/job.pb.h"

namespace podring {

// Where executors run. It starts and ends them, and knows nothing of what they do.
class Cluster {
 public:
  // What an executor needs to attach to the driver.
  struct Invitation {
    std::string driver_address;
    std::string token;
  };

  // `how` completes a sentence that starts "executor 3 ". May run on any thread.
  using ExitHandler = std::function<void(int executor, std::string how)>;

  virtual ~Cluster() = default;

  // Starts executors 0 to spec.num_executors() - 1, without waiting for them. Call it once.
  virtual absl::Status Launch(const proto::ClusterSpec& spec, const Invitation& invitation,
                              ExitHandler on_exit) = 0;

  // Gives executors a moment to exit, then ends the rest by force. On return none is left and the
  // handler will not run again. Call it before destruction, even if Launch failed.
  virtual void Stop() = 0;
};

}  // namespace podring

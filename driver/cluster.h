#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <functional>
#include <string>

#include "proto/job.pb.h"

namespace podring {

// Where executors run. It starts and ends them, and knows nothing of what they do.
class Cluster {
 public:
  // Where the driver listens.
  struct Endpoint {
    std::string listen_host = "127.0.0.1";
    std::string public_host = "127.0.0.1";  // What executors dial.
    int port = 0;                           // 0 for any free one.
  };

  // What an executor needs to attach to the driver.
  struct Invitation {
    std::string driver_address;
    std::string credentials;  // A secret, for the executor's kCredentialsVariable.
  };

  // An executor has ended, or can never start. `cause` is the whole message for the user, and
  // becomes the job's error. May run on any thread.
  using ExitHandler = std::function<void(int executor, absl::Status cause)>;

  virtual ~Cluster() = default;

  // Call it once, first.
  virtual absl::StatusOr<Endpoint> Prepare() { return Endpoint{}; }

  // Starts executors 0 to spec.num_executors() - 1, without waiting for them. Call it once.
  virtual absl::Status Launch(const proto::ClusterSpec& spec, const Invitation& invitation,
                              ExitHandler on_exit) = 0;

  // Why an executor has not attached within the start-up timeout. OK means that it has a good
  // reason, such as a queue, and is to be asked about again in a second.
  virtual absl::Status ExplainAbsence(int executor) = 0;

  // What messages call the executor.
  virtual std::string Describe(int executor) const {
    return "executor " + std::to_string(executor);
  }

  // Adds what the cluster knows to a fault of the job itself, such as a missing dataset, that this
  // executor met. The result is the job's error.
  virtual absl::Status Annotate(int /*executor*/, absl::Status fault) const { return fault; }

  // How long the news of an executor's end may take to reach the handler.
  virtual absl::Duration exit_latency() const = 0;

  // Gives executors a moment to exit, then ends the rest by force. On return the handler will not
  // run again. Call it before destruction, even if Prepare or Launch failed.
  virtual void Stop() = 0;
};

}  // namespace podring

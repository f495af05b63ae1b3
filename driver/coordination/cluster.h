#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <functional>
#include <string>
#include <vector>

#include "driver/coordination/event.h"

namespace podring {

inline constexpr int kMaxExecutors = 1024;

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
  struct AttachInfo {
    std::string driver_address;
    std::string credentials;         // A secret, for the executor's kCredentialsVariable.
    std::vector<std::string> flags;  // Any further ones.
  };

  // The numbers of executors that `podring scale` may ask for.
  struct Bounds {
    int least = 1;
    int most = 1;
  };

  // Hears of exits, of requests to scale and of the job's deletion. May run on any thread.
  using Listener = std::function<void(Event)>;

  virtual ~Cluster() = default;

  // Call these two once, first.
  virtual absl::StatusOr<Endpoint> Prepare() { return Endpoint{}; }
  virtual absl::Status Open(const AttachInfo& attach_info, Listener listener) = 0;

  // These three do not wait. An executor that cannot be started counts as one that has exited.
  virtual void Launch(int executor) = 0;
  // Ends it by force if it still runs, and clears away what is left of it.
  virtual void Remove(int executor) = 0;
  virtual void OfferScaling(Bounds bounds) = 0;

  // Why an executor has not attached within the start-up timeout. OK means that it has a good
  // reason, such as a queue, and is to be asked about again in a second. RESOURCE_EXHAUSTED means
  // that there is no room for it yet.
  virtual absl::Status ExplainAbsence(int executor) = 0;

  // What messages call the executor.
  virtual std::string Describe(int executor) const {
    return "executor " + std::to_string(executor);
  }

  // The machine that it runs on. Empty if that is unknown, or the same for all.
  virtual std::string NodeOf(int /*executor*/) const { return ""; }

  // Adds what the cluster knows to a fault of the job itself, such as a missing dataset, that this
  // executor met. The result is the job's error.
  virtual absl::Status Annotate(int /*executor*/, absl::Status fault) const { return fault; }

  // How long the news of an executor's end may take to reach the listener.
  virtual absl::Duration exit_latency() const = 0;

  // Gives executors a moment to exit, then ends the rest by force. On return the listener will not
  // run again. Call it before destruction, even if Prepare or Open failed.
  virtual void Stop() = 0;
};

// The answer to `podring scale`. INVALID_ARGUMENT names the flag that sets the bound.
absl::Status CheckScale(int executors, Cluster::Bounds bounds);

}  // namespace podring

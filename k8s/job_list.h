// Finds podring's jobs in a namespace.
#pragma once

#include <absl/status/statusor.h>

#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "k8s/api/client.h"

namespace podring::k8s {

// A job is one or both of two Jobs.
struct FoundJob {
  Json driver;     // Null in client mode.
  Json owner_job;  // Null unless its executors exist.

  // The Job whose deletion ends it.
  const Json& root() const { return driver.is_null() ? owner_job : driver; }
  std::string root_name() const { return TextAt(root(), {"metadata", "name"}); }
  std::string id() const;
  std::string name() const;
  // That Job's condition "Complete", "Failed" or "FailureTarget", or null. The last is as final,
  // but becomes "Failed" only once all pods have ended, which one on a dead node never does.
  const Json& ending() const;
  bool finished() const { return !ending().is_null(); }
};

// Oldest first. `pattern` is a job's id, the name of its driver's Job or pod, or else the name that
// it was given or that its CronJob has. A final * matches any rest.
absl::StatusOr<std::vector<FoundJob>> FindJobs(Client& client, std::string_view pattern,
                                               const std::stop_token& stop);

// The driver's pods from the oldest, and then the executors in order.
absl::StatusOr<std::vector<Json>> PodsOf(Client& client, const FoundJob& job,
                                         const std::stop_token& stop);

}  // namespace podring::k8s

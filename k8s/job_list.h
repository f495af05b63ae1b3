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
  std::string id() const { return TextAt(root(), {"metadata", "name"}); }
  std::string name() const;
  bool finished() const { return outcome() != "Running"; }
  std::string_view outcome() const;  // "Running", "Succeeded" or "Failed".
};

// Oldest first. `pattern` is the name that a job was given, its NAME-ID, or the name of its
// driver's Job or pod. A final * matches any rest.
absl::StatusOr<std::vector<FoundJob>> FindJobs(Client& client, std::string_view pattern,
                                               const std::stop_token& stop);

// Any driver's pod, and then the executors in order.
absl::StatusOr<std::vector<Json>> PodsOf(Client& client, const FoundJob& job,
                                         const std::stop_token& stop);

}  // namespace podring::k8s

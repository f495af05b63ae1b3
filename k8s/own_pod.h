#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <stop_token>
#include <string>

#include "k8s/api/client.h"
#include "k8s/objects/deployment.h"

namespace podring::k8s {

// The pod of this process, if it runs in the client's namespace; otherwise null.
// `name` may be empty. `address` is this process's IP address.
absl::StatusOr<Json> FindOwnPod(Client& client, std::string name, const std::string& address,
                                const std::stop_token& stop);

// The Job whose pod a driver runs in.
struct OwnJob {
  std::string name;
  std::string id;  // The pod's kJobLabel, or else `name`.
  std::string pod_created;
};

// None outside a Job's pod, or if that pod cannot be read. Outside a pod it contacts nothing.
std::optional<OwnJob> FindOwnJob(const Deployment& deployment, const std::stop_token& stop);

// Tells `podring wait` and `status` how the driver has failed, in case its pod is deleted. It takes
// a few seconds at most, and a failure is no matter.
void RecordFailure(const Access& access, const OwnJob& job, int exit_code,
                   const std::string& error);

}  // namespace podring::k8s

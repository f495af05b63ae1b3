#pragma once

#include <absl/status/statusor.h>

#include <stop_token>
#include <string>

#include "k8s/api/client.h"

namespace podring::k8s {

// The pod of this process, if it runs in the client's namespace; otherwise null.
// `name` may be empty. `address` is this process's IP address.
absl::StatusOr<Json> FindOwnPod(Client& client, std::string name, const std::string& address,
                                const std::stop_token& stop);

}  // namespace podring::k8s

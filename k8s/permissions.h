#pragma once

#include <absl/status/status.h>

#include <stop_token>

#include "k8s/api/client.h"

namespace podring::k8s {

// PERMISSION_DENIED lists what the client's user lacks of the Role in manifests/rbac.yaml.
absl::Status CheckPermissions(Client& client, const std::stop_token& stop);

// The same for Client::Attach, which only the submitter of large files needs.
absl::Status CheckMayAttach(Client& client, const std::stop_token& stop);

}  // namespace podring::k8s

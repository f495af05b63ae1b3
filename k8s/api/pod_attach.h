#pragma once

#include <absl/status/status.h>

#include <stop_token>

#include "k8s/api/client.h"
#include "k8s/api/session.h"

namespace podring::k8s {

// As Client::Attach.
absl::Status AttachToPod(Session& session, const AttachRequest& request,
                         const std::stop_token& stop);

}  // namespace podring::k8s

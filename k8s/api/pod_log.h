#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <stop_token>
#include <string_view>

#include "k8s/api/client.h"
#include "k8s/api/session.h"

namespace podring::k8s {

// Client::ReadLog.
absl::Status ReadPodLog(Session& session, const LogRequest& request,
                        absl::FunctionRef<void(std::string_view)> line,
                        const std::stop_token& stop);

}  // namespace podring::k8s

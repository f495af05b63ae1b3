#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <stop_token>

#include "driver/clusters/launch_options.h"

namespace podring::live {

struct ServeOptions {
  int socket = -1;
  // These two are called only once the client has said what it wants, before any thread starts.
  std::function<absl::StatusOr<LaunchOptions>()> inherit_launch;
  std::function<std::stop_token()> stop_on_signal;
};

// Answers the client of proto/session.proto until it is gone, or a signal comes. No executor and
// none of the session's files is left when it returns.
void Serve(const ServeOptions& options);

}  // namespace podring::live

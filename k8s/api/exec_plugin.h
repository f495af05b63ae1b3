#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <stop_token>

#include "k8s/api/configuration.h"

namespace podring::k8s {

struct IssuedIdentity {
  Identity identity;
  absl::Time expiry = absl::InfiniteFuture();
};

// Runs a kubeconfig's login program. It shares our standard error, where it may ask the user to
// open a browser, and the timeout allows for that. Fails with UNAUTHENTICATED or CANCELLED.
absl::StatusOr<IssuedIdentity> RunPlugin(const ExecPlugin& plugin, const std::stop_token& stop,
                                         absl::Duration timeout = absl::Minutes(2));

}  // namespace podring::k8s

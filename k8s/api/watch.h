// Listing objects, and keeping the list up to date.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <stop_token>
#include <string>
#include <vector>

#include "k8s/api/client.h"
#include "k8s/api/session.h"

namespace podring::k8s {

struct Listing {
  std::vector<Json> items;
  std::string version;
};

// All pages.
absl::StatusOr<Listing> ListObjects(Session& session, Retrier& retrier, Resource resource,
                                    const Selector& selector);

// Client::Watch. The server is asked to end each request after `period`, so one that stays silent
// for longer is dead.
absl::Status WatchObjects(Session& session, Resource resource, const Selector& selector,
                          absl::FunctionRef<void(const Snapshot&)> changed,
                          const std::stop_token& stop, absl::Duration period = absl::Minutes(5));

}  // namespace podring::k8s

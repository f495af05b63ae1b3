#pragma once

#include <absl/time/time.h>

#include <string>

#include "k8s/api/access.h"
#include "k8s/objects/pod_settings.h"

namespace podring::k8s {

// How a job is put on a cluster.
struct Deployment {
  Access access;
  PodSettings executor;
  PodSettings driver;  // For cluster mode.
  std::string queue;   // Kueue's.
  // Where executors reach the driver. Default: the route to the API server, and kDriverPort or a
  // free one.
  std::string driver_host;
  int driver_port = 0;
  std::string driver_pod;   // The pod that the driver runs in. Default: found by the host name.
  std::string upload_path;  // A folder that the submitter and the driver's pod both see.
  bool keep_executors = false;
  // The cluster deletes a job's objects once it has not heard from the driver for this long.
  absl::Duration driver_lost_timeout = absl::Minutes(10);
};

}  // namespace podring::k8s

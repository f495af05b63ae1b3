#pragma once

#include <memory>
#include <string>
#include <vector>

#include "driver/coordination/cluster.h"
#include "k8s/api/json.h"
#include "k8s/objects/deployment.h"
#include "k8s/objects/names.h"
#include "podring/podring.h"

namespace podring {

// Runs each executor as a pod, and copies the pods' logs to standard error. `pod_template` is that
// of the deployment's executors.
std::unique_ptr<Cluster> NewKubernetesCluster(const ContextOptions& options,
                                              const k8s::Deployment& deployment,
                                              const k8s::Json& pod_template, k8s::JobName name);

// What such a cluster would create, with secrets redacted and stand-ins for what only the server
// knows.
absl::StatusOr<std::vector<k8s::Json>> PreviewExecutors(const ContextOptions& options,
                                                        const k8s::Deployment& deployment,
                                                        const k8s::Json& pod_template,
                                                        k8s::JobName name);

absl::Status NoImage();

}  // namespace podring

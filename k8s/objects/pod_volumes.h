#pragma once

#include <absl/status/status.h>

#include <span>

#include "k8s/api/json.h"
#include "k8s/objects/pod_settings.h"

namespace podring::k8s {

// Adds the volumes to a pod's `spec` and mounts them in its first container, whose mount paths all
// end up absolute, normal and distinct. A named volume replaces the pod's own of that name.
absl::Status AddVolumes(std::span<const Volume> volumes, Json& spec);

}  // namespace podring::k8s

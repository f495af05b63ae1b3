// The keys and types of the parts of a pod that podring reads or extends.
#pragma once

#include <absl/status/statusor.h>

#include "k8s/api/json.h"

namespace podring::k8s {

// The {"metadata": {...}, "spec": {...}} of a Pod or PodTemplate, without what identifies one
// particular pod. In the parts that podring reads, nulls are dropped and quantities become text.
// INVALID_ARGUMENT names the key that is misspelt, missing or of the wrong type, never its value.
absl::StatusOr<Json> ExtractPod(Json document);

}  // namespace podring::k8s

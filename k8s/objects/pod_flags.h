// The values of podring's own flags for pods. Errors give the expected form, but not the flag.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "k8s/objects/pod_settings.h"

namespace podring::k8s {

// claim:NAME:/MOUNT, nfs:SERVER:/EXPORT:/MOUNT, hostPath:/PATH:/MOUNT, emptyDir:/MOUNT or
// secret:NAME:/MOUNT, then optionally :ro, :subPath=DIR or :ro,subPath=DIR.
absl::StatusOr<Volume> ParseVolume(std::string_view text);

// KEY[=VALUE][:EFFECT]
absl::StatusOr<Toleration> ParseToleration(std::string_view text);

// SECRET:KEY. Errors do not repeat the text, which by mistake may be the secret itself.
absl::StatusOr<SecretKey> ParseSecretKey(std::string_view text);

}  // namespace podring::k8s

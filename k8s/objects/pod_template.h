#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "k8s/api/json.h"
#include "k8s/objects/pod_settings.h"

namespace podring::k8s {

// Labels and annotations that start with this are podring's own, and refused from users.
inline constexpr std::string_view kOwnPrefix = "podring/";

// Kubernetes expands $(NAME) in commands, arguments and variables. This makes `text` stay as it is.
std::string Literal(std::string_view text);

// The settings laid over their template, as {"metadata": {...}, "spec": {...}}, with podring's
// container first. Every field that podring reads or extends has the right type. The result, as
// the template of empty settings, gives itself again. INVALID_ARGUMENT names the cause and the fix.
absl::StatusOr<Json> PodTemplate(const PodSettings& settings);

}  // namespace podring::k8s

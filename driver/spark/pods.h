// Spark's properties for the driver's and the executors' pods.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "driver/spark/configuration.h"
#include "k8s/objects/pod_settings.h"

namespace podring::spark {

inline constexpr int64_t kDefaultMemoryBytes = int64_t{1} << 30;

// `role` is "driver" or "executor". Errors go to the configuration's status.
k8s::PodSettings TakePodSettings(Configuration& configuration, std::string_view role);

// Without the overhead.
std::optional<int64_t> TakeMemoryBytes(Configuration& configuration, std::string_view role);

}  // namespace podring::spark

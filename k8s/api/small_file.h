#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <string>

namespace podring::k8s {

inline constexpr size_t kMaxSmallFileBytes = 4 << 20;

// A configuration, certificate or token. NOT_FOUND or INVALID_ARGUMENT names the file.
absl::StatusOr<std::string> ReadSmallFile(const std::string& path);

}  // namespace podring::k8s

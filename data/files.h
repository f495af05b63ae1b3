#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <string_view>

namespace podring {

// The path in a plain path, file:// or local://. INVALID_ARGUMENT for any other scheme.
absl::StatusOr<std::filesystem::path> LocalPath(std::string_view uri);

}  // namespace podring

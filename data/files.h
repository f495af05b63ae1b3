#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace podring {

// The path in a plain path, file:// or local://. INVALID_ARGUMENT for any other scheme.
absl::StatusOr<std::filesystem::path> LocalPath(std::string_view uri);

// storage::ReadFile, for a path.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, int64_t max_bytes);

}  // namespace podring

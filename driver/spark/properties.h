// Java's properties files, as Spark reads them: in UTF-8, and with the values trimmed.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>
#include <string_view>

namespace podring::spark {

using Properties = std::map<std::string, std::string>;

// INVALID_ARGUMENT gives the line and the cause, but never the text, which may be a secret.
absl::StatusOr<Properties> ParseProperties(std::string_view text);

// The same for a file, which every error names.
absl::StatusOr<Properties> ReadPropertiesFile(const std::string& path);

}  // namespace podring::spark

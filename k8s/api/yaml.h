// YAML as kubectl reads and writes it. JSON is YAML too.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "k8s/api/json.h"

namespace podring::k8s {

enum class Scalars : bool { kResolved, kAsWritten };  // As numbers and booleans, or all as text.

// One document. INVALID_ARGUMENT gives the line and the cause, but never the text, which may be a
// secret.
absl::StatusOr<Json> ParseYaml(std::string_view text, Scalars scalars = Scalars::kResolved);

// The same for a file, which every error names.
absl::StatusOr<Json> ReadYamlFile(const std::string& path);

// One document that ends in a newline. Any string reads back as that string.
std::string ToYaml(const Json& value);

}  // namespace podring::k8s

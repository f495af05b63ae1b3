// What Kubernetes accepts as a name, key or quantity. Checking here gives a short message before
// anything is created. Each error starts with `what`, quotes the text and gives the rule.
#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string_view>

namespace podring::k8s {

absl::Status CheckDnsLabel(std::string_view what, std::string_view text);
absl::Status CheckObjectName(std::string_view what, std::string_view text);
// Of a label, an annotation or a taint.
absl::Status CheckQualifiedKey(std::string_view what, std::string_view text);
absl::Status CheckLabelValue(std::string_view what, std::string_view text);
absl::Status CheckVariableName(std::string_view what, std::string_view text);
absl::Status CheckSecretKey(std::string_view what, std::string_view text);
absl::Status CheckQuantity(std::string_view what, std::string_view text);

// The number that a quantity stands for, as 1024 for 1Ki.
std::optional<double> ParseQuantity(std::string_view text);

}  // namespace podring::k8s

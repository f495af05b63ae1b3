#pragma once

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

namespace podring {

// What is shown in place of a secret.
inline constexpr std::string_view kRedacted = "(redacted)";

// Whether a property's value must not be shown. It goes by the words that Spark redacts, and adds
// pods' variables and URLs that may carry a password or a signature.
inline bool MayBeSecret(std::string_view key, std::string_view value) {
  const std::string text = absl::AsciiStrToLower(absl::StrCat(key, "=", value));
  constexpr auto kWords = std::to_array<std::string_view>(
      {"secret", "passw", "token", "key", "credential", "env.", "javaoptions"});
  return std::ranges::any_of(kWords, [&](auto word) { return absl::StrContains(text, word); }) ||
         (absl::StrContains(value, "://") && value.find_first_of("@?") != value.npos);
}

}  // namespace podring

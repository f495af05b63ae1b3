#pragma once

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

namespace podring {

// What is shown in place of a secret.
inline constexpr std::string_view kRedacted = "(redacted)";

// Whether a URL in the text has the form scheme://user:password@host.
inline bool HasUrlWithPassword(std::string_view text) {
  for (size_t scheme = 0; (scheme = text.find("://")) != text.npos;) {
    text.remove_prefix(scheme + 3);
    const std::string_view authority = text.substr(0, text.find_first_of("/ "));
    const size_t at = authority.rfind('@');
    if (at != authority.npos && authority.find(':') < at) return true;
  }
  return false;
}

// Whether a setting is a secret by its looks. The chart's checks.yaml has the same rule.
inline bool LooksSecret(std::string_view name, std::string_view value) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"secret", "passw", "token", "credential", "accesskey", "apikey"});
  const std::string plain =
      absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", ""}, {".", ""}, {"-", ""}});
  return std::ranges::any_of(kWords, [&](auto word) { return absl::StrContains(plain, word); }) ||
         HasUrlWithPassword(value);
}

// Whether a property's value must not be shown. To hide one costs little, so this also takes those
// words in the value, any key, pods' variables, and URLs that may carry a token or a signature.
inline bool MayBeSecret(std::string_view key, std::string_view value) {
  const std::string text = absl::AsciiStrToLower(absl::StrCat(key, "=", value));
  constexpr auto kWords = std::to_array<std::string_view>({"key", "env.", "javaoptions"});
  return LooksSecret(text, value) ||
         std::ranges::any_of(kWords, [&](auto word) { return absl::StrContains(text, word); }) ||
         (absl::StrContains(value, "://") && value.find_first_of("@?") != value.npos);
}

}  // namespace podring

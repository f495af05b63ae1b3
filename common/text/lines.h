#pragma once

#include <absl/strings/ascii.h>

#include <string_view>

namespace podring {

inline std::string_view FirstLine(std::string_view text) { return text.substr(0, text.find('\n')); }

// That is not blank.
inline std::string_view LastLine(std::string_view text) {
  text = absl::StripTrailingAsciiWhitespace(text);
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace podring

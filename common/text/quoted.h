#pragma once

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <string>
#include <string_view>

namespace podring {

// A user's text for a message: in quotes, on one line, and cut if it is very long.
inline std::string Quoted(std::string_view text) {
  constexpr size_t kMaxBytes = 300;
  return absl::StrCat("'", absl::Utf8SafeCEscape(text.substr(0, kMaxBytes)),
                      text.size() > kMaxBytes ? "...'" : "'");
}

}  // namespace podring

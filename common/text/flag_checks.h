// Refusals that name a flag. All are INVALID_ARGUMENT.
#pragma once

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>
#include <utf8_validity.h>

#include <limits>
#include <string_view>

namespace podring {

inline constexpr double kMaxFloat = std::numeric_limits<float>::max();

// Written so that NaN fails.
template <typename T>
absl::Status CheckRange(std::string_view flag, T value, T least, T most) {
  if (least <= value && value <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(flag, " must be from ", least, " to ", most, ", not ", value));
}

inline absl::Status CheckApplies(std::string_view flag, bool given, bool applies,
                                 std::string_view to) {
  if (!given || applies) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(flag, " applies only to ", to, "; leave it out"));
}

// Protobuf and JSON can carry no other text.
inline absl::Status CheckUtf8(std::string_view flag, std::string_view text) {
  if (utf8_range::IsStructurallyValid(text)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(flag, " is not valid UTF-8; use another name"));
}

}  // namespace podring

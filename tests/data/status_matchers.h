// Matchers of Status and StatusOr. Packaged builds of Abseil leave out its own.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/match.h>
#include <gmock/gmock.h>

#include <string>

namespace podring {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER(IsOk, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

MATCHER_P(IsOkAndHolds, value, "") { return arg.ok() && *arg == value; }

// Matches a failure whose message is one line that holds both texts.
MATCHER_P3(FailsWith, code, text, other_text, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << status;
  return status.code() == code && absl::StrContains(status.message(), std::string(text)) &&
         absl::StrContains(status.message(), std::string(other_text)) &&
         !absl::StrContains(status.message(), '\n');
}

inline auto IsRefused(const std::string& text, const std::string& other_text = "") {
  return FailsWith(absl::StatusCode::kInvalidArgument, text, other_text);
}

}  // namespace podring

#include "driver/spark/units.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <initializer_list>
#include <utility>

namespace podring::spark {
namespace {

std::optional<int64_t> ParseScaled(std::string_view text, int64_t most,
                                   std::initializer_list<std::pair<const char*, int64_t>> scales) {
  const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  int64_t count = 0;
  if (!absl::SimpleAtoi(text.substr(0, digits), &count)) return std::nullopt;
  for (const auto& [suffix, scale] : scales) {
    if (absl::EqualsIgnoreCase(text.substr(digits), suffix) && count <= most / scale) {
      return count * scale;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<int64_t> ParseMebibytes(std::string_view text) {
  constexpr int64_t kKi = 1024, kMi = kKi * kKi, kGi = kKi * kMi, kTi = kKi * kGi, kPi = kKi * kTi;
  const std::optional<int64_t> bytes = ParseScaled(text, kPi,
                                                   {{"", kMi},
                                                    {"b", 1},
                                                    {"k", kKi},
                                                    {"kb", kKi},
                                                    {"m", kMi},
                                                    {"mb", kMi},
                                                    {"g", kGi},
                                                    {"gb", kGi},
                                                    {"t", kTi},
                                                    {"tb", kTi},
                                                    {"p", kPi},
                                                    {"pb", kPi}});
  if (!bytes.has_value()) return std::nullopt;
  return *bytes / kMi;
}

std::optional<absl::Duration> ParseTime(std::string_view text) {
  constexpr int64_t kSecond = 1'000'000, kMinute = 60 * kSecond, kHour = 60 * kMinute;
  const std::optional<int64_t> microseconds = ParseScaled(text, 366 * 24 * kHour,
                                                          {{"", 1000},
                                                           {"us", 1},
                                                           {"ms", 1000},
                                                           {"s", kSecond},
                                                           {"m", kMinute},
                                                           {"min", kMinute},
                                                           {"h", kHour},
                                                           {"d", 24 * kHour}});
  if (!microseconds.has_value()) return std::nullopt;
  return absl::Microseconds(*microseconds);
}

}  // namespace podring::spark

// Spark's sizes and times: a whole number and a suffix in any letter case.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace podring::spark {

// Rounded down. Suffixes are binary, and a bare number is in MiB. Up to 1 PiB.
std::optional<int64_t> ParseMebibytes(std::string_view text);

// A bare number is in milliseconds. Up to a year.
std::optional<absl::Duration> ParseTime(std::string_view text);

}  // namespace podring::spark

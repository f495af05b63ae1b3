#include "data/series/time_zone.h"

#include <cmath>
#include <cstdint>

namespace podring {

std::optional<absl::TimeZone> FindTimeZone(const std::string& name) {
  if (absl::Time start; absl::ParseTime("%Ez", name, &start, nullptr)) {
    return absl::FixedTimeZone(static_cast<int>(-absl::ToUnixSeconds(start)));
  }
  // Abseil would take a path for a file to read.
  const bool is_name =
      !name.empty() && name.front() != '/' && name.find_first_of(".:") == name.npos;
  absl::TimeZone zone;
  return is_name && absl::LoadTimeZone(name, &zone) ? std::optional(zone) : std::nullopt;
}

RowTime InZone(RowTime time, absl::TimeZone zone, bool keeps_clock) {
  const auto whole = [](long double seconds) { return static_cast<int64_t>(std::floor(seconds)); };
  if (keeps_clock) {
    const absl::CivilSecond clock = absl::CivilSecond(1970) + whole(time.local());
    time.at += absl::ToUnixSeconds(absl::FromCivil(clock, zone)) - whole(time.at);
  }
  time.zone = zone.At(absl::FromUnixSeconds(whole(time.at))).offset;
  return time;
}

}  // namespace podring

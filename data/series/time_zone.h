// Named time zones, as Parquet's timestamps have them.
#pragma once

#include <absl/time/time.h>

#include <optional>
#include <string>

#include "data/series/calendar.h"

namespace podring {

// Of a name such as Europe/Oslo or +01:00. None for no name, or one whose rules are not installed.
std::optional<absl::TimeZone> FindTimeZone(const std::string& name);

// With the offset that the zone has then. It is the same instant, or else the same time on the
// clock.
RowTime InZone(RowTime time, absl::TimeZone zone, bool keeps_clock);

}  // namespace podring

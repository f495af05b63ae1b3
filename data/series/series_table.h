// A table of series in memory, sorted by series and then by time.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/series/calendar.h"

namespace podring {

struct SeriesTable {
  std::string uri;
  std::vector<std::string> ids;  // Of each series, like the next. A lone one's may be empty.
  std::vector<Range> series;
  std::vector<RowTime> times;
  std::vector<float> values;  // [row][feature], with NaN for a missing one.
  bool dates = false;
  std::string date_format;
  std::string zone;       // Its name, if the file has one.
  bool numbered = false;  // Whether the file stores the ids as numbers.
  bool was_unsorted = false;
};

// Reads the columns that `windowing` names, by its rules and the spec's. A series ends at its last
// row with a label, since later ones are yet to be forecast. INVALID_ARGUMENT names a
// cell that does not fit, a time that a series has twice, or a table of more than `max_bytes`.
absl::StatusOr<SeriesTable> ReadSeriesTable(const StoredSplit& split, const proto::DataSpec& spec,
                                            const proto::Windowing& windowing, int64_t max_bytes);

}  // namespace podring

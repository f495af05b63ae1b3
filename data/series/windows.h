// Finds the windows of a table of series, and cuts them out as they are fetched.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/sampling/split.h"
#include "data/series/series_table.h"

namespace podring {

// Where some rows' windows begin, and why there are not more.
struct WindowStarts {
  std::vector<int64_t> rows;
  int64_t gaps = 0;
  int64_t first_gap = 0;          // The row before it.
  int64_t unlabelled = 0;         // Windows that lack a label in their horizon.
  int64_t longest = 0;            // The most rows that follow each other without a gap.
  std::vector<int64_t> left_out;  // The series that have no window.
};

// `parts` has a range of rows for each series. A window and its horizon lie within one of them,
// and have no gap in time.
WindowStarts FindWindows(const SeriesTable& table, const proto::Windowing& windowing,
                         std::span<const Range> parts);

// The last window of each series, whose horizon is yet to come.
WindowStarts FindLastWindows(const SeriesTable& table, const proto::Windowing& windowing);

// Each series without the last `fraction` of its rows, and those rows.
struct SeriesParts {
  std::vector<Range> kept;
  std::vector<Range> held_out;
};
SeriesParts HoldOutLatest(const SeriesTable& table, double fraction);

// A missing value takes the one before it in its series, so that nothing is known too early. Before
// the first it takes the training mean. Returns how many were missing.
int64_t FillMissing(SeriesTable& table, const proto::Windowing& windowing);

// A sample is [window][feature], and if it is `labelled` then also [horizon][label].
std::unique_ptr<Split> WindowSplit(std::shared_ptr<const std::vector<float>> values,
                                   std::vector<int64_t> starts, const proto::Windowing& windowing,
                                   bool labelled, std::string uri);

}  // namespace podring

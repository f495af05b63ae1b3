// Reads a table's time column. How it is spelled may show only once all of it has been seen.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "data/encodings/column_reader.h"
#include "data/series/time_parser.h"

namespace podring {

struct ColumnTimes {
  std::vector<RowTime> times;
  bool dates = false;
  std::string date_format;  // If it takes one to read them.
  std::string zone;         // The name that the file gives their time zone, if any.
};

class TimeColumn {
 public:
  // `rule` is the user's, and `windowing` has what training found, if it is fitted.
  TimeColumn(const Column& stored, const proto::ColumnRule& rule, std::string mention,
             const proto::Windowing& windowing);

  absl::Status Add(const RawBatch& batch, size_t column);
  // Refuses dates that could have the day or the month first.
  absl::StatusOr<ColumnTimes> Finish(const std::string& uri) &&;

 private:
  // One way to read the cells, which all so far have allowed.
  struct Reading {
    std::string format;
    TimeParser parser{format};
    std::vector<RowTime> times;
  };

  absl::Status AddStored(const RawBatch& batch, const RawColumn& values);
  absl::Status AddText(const RawBatch& batch, const RawColumn& values);

  ColumnReader numbers_;
  std::string mention_;
  bool has_format_;  // From the user, so that even numbers are dates.
  bool may_be_dates_;
  std::string zone_;
  std::optional<bool> dates_;  // From the first cell on.
  std::vector<Reading> readings_;
  std::string ambiguous_;  // The first cell on which they differ.
};

}  // namespace podring

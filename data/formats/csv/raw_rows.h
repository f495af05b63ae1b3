#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "data/formats/csv/fields.h"
#include "data/formats/source.h"

namespace podring::csv {

// Collects some of the cells of each row, and hands them over a batch at a time.
class RawRows {
 public:
  // Makes the error for a row, from the place that it was added with.
  using Blame = absl::FunctionRef<absl::Status(int64_t place, std::string_view complaint)>;

  RawRows(std::span<const int> columns, Blame blame, RawSink sink)
      : columns_(columns), blame_(blame), sink_(sink), cells_(columns.size()) {}

  absl::Status Add(const Fields& row, int64_t place) {
    places_.push_back(place);
    for (size_t i = 0; i < columns_.size(); ++i) {
      cells_[i].AddText(row[columns_[i]]);
      bytes_ += std::ssize(row[columns_[i]]);
    }
    bytes_ += std::ssize(columns_) + 1;
    return bytes_ < kRunBytes / 2 ? absl::OkStatus() : Flush();
  }

  absl::Status Flush() {
    if (places_.empty()) return absl::OkStatus();
    bytes_ = 0;
    const std::vector<int64_t> places = std::exchange(places_, {});
    return sink_({.size = std::ssize(places),
                  .columns = std::exchange(cells_, std::vector<RawColumn>(columns_.size())),
                  .blame = [&](int64_t row, std::string_view complaint) {
                    return blame_(places[row], complaint);
                  }});
  }

 private:
  std::span<const int> columns_;
  Blame blame_;
  RawSink sink_;
  std::vector<RawColumn> cells_;
  std::vector<int64_t> places_;
  int64_t bytes_ = 0;
};

}  // namespace podring::csv

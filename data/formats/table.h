// Rows of a table as a file stores them: with text, dates, lists and gaps.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/range.h"

namespace podring {

inline constexpr double kSecondsInADay = 86'400;

// One column of some rows. It has a value for each row, or for each item of their lists.
struct RawColumn {
  enum class Type : uint8_t { kText, kInteger, kReal, kFloat, kDays };  // Days count from 1970.

  std::string name;  // Only for writers.
  Type type = Type::kText;
  std::vector<int64_t> integers;
  std::vector<double> reals;  // For the last three types.
  std::string chars;
  std::vector<int64_t> ends;  // Of each text.
  std::vector<uint8_t> missing;
  std::string zone;  // Of days, if they are instants in UTC: the name of their time zone.
  std::vector<int64_t> offsets;  // Empty unless it has lists. Then 0, and where each row's ends.

  int64_t size() const { return std::ssize(missing); }
  bool has_lists() const { return !offsets.empty(); }
  Range ValuesOf(int64_t row) const {
    return has_lists() ? Range{.begin = offsets[row], .end = offsets[row + 1]}
                       : Range{.begin = row, .end = row + 1};
  }
  std::string_view text(int64_t i) const {
    const int64_t begin = i == 0 ? 0 : ends[i - 1];
    return {chars.data() + begin, static_cast<size_t>(ends[i] - begin)};
  }
  double number(int64_t i) const {
    return type == Type::kInteger ? static_cast<double>(integers[i]) : reals[i];
  }

  // Empty text is a missing value.
  void AddText(std::string_view text) {
    ends.push_back(std::ssize(chars.append(text)));
    missing.push_back(text.empty() ? 1 : 0);
  }
  void AddInteger(int64_t value) {
    integers.push_back(value);
    missing.push_back(0);
  }
  void AddReal(double value) {
    reals.push_back(value);
    missing.push_back(0);
  }
  void AddMissing() {
    type == Type::kText ? AddText("") : type == Type::kInteger ? AddInteger(0) : AddReal(0);
    missing.back() = 1;
  }

  void WidenToReals() {
    if (type != Type::kInteger) return;
    type = Type::kReal;
    reals.assign(integers.begin(), integers.end());
    integers.clear();
  }

  // With no rows.
  RawColumn Like() const {
    return {.name = name,
            .type = type,
            .zone = zone,
            .offsets = std::vector<int64_t>(has_lists() ? 1 : 0)};
  }

  // For these two, `from` is like this one.
  void AddValue(const RawColumn& from, int64_t i) {
    type == Type::kText      ? AddText(from.text(i))
    : type == Type::kInteger ? AddInteger(from.integers[i])
                             : AddReal(from.reals[i]);
    missing.back() = from.missing[i];
  }
  void AddRows(const RawColumn& from, Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t i = from.ValuesOf(row).begin; i < from.ValuesOf(row).end; ++i) AddValue(from, i);
      if (has_lists()) offsets.push_back(size());
    }
  }
};

struct RawBatch {
  int64_t size = 0;
  std::vector<RawColumn> columns;
  // The error for one of these rows: its file and place, and then `complaint`. Only while it is
  // being visited.
  std::function<absl::Status(int64_t row, std::string_view complaint)> blame;

  // `from` has the same columns, unless this has none yet.
  void AddRows(const RawBatch& from, Range rows) {
    for (size_t i = 0; i < from.columns.size(); ++i) {
      if (i == columns.size()) columns.push_back(from.columns[i].Like());
      columns[i].AddRows(from.columns[i], rows);
    }
    size += rows.size();
  }
};

using RawSink = absl::FunctionRef<absl::Status(RawBatch)>;

// Each is made for some columns without rows, and then takes batches with columns like those.
class TableWriter {
 public:
  virtual ~TableWriter() = default;

  virtual absl::Status Append(const RawBatch& batch) = 0;
  // Writes what is left. The caller commits the file.
  virtual absl::Status Finish() = 0;
};

}  // namespace podring

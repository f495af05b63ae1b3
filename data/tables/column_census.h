// What one column holds, as data/tables/census.h counts it.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "data/encodings/column_reader.h"
#include "data/tables/rules.h"
#include "proto/table.pb.h"

namespace podring {

// Past either, a column's values are not counted, and only hashing can encode them.
inline constexpr int64_t kMostCategories = 1 << 23;
inline constexpr int64_t kMostCategoryBytes = 256 << 20;

enum class RowUse : uint8_t { kSkipped, kCounted, kSampled };

class ColumnCensus {
 public:
  // With `counts_lists`, lists of integers are counted as categories too.
  ColumnCensus(const Column& stored, const RuledColumn& column, bool counts_lists);

  // The first cell that cannot be read is the column's fault, and ends its count.
  void Add(const RawBatch& batch, size_t column, std::span<const RowUse> uses);
  proto::TableCensus::Column Finish() &&;

 private:
  absl::Status Count(const RawBatch& batch, size_t column, std::span<const RowUse> uses);
  absl::StatusOr<RawColumn> ReadDates(const RawBatch& batch, size_t column,
                                      std::span<const RowUse> uses);
  void AddLengths(const RawColumn& values, std::span<const RowUse> uses);
  void AddNumbers(const RawColumn& numbers, std::span<const RowUse> uses);
  void AddCategories(const RawColumn& names, std::span<const RowUse> uses);

  ColumnReader reader_;
  std::optional<ColumnReader> day_first_;  // If dates may be in either order.
  bool counts_lists_;
  bool samples_;
  proto::TableCensus::Column census_;
  absl::flat_hash_map<std::string, int64_t> texts_;
  absl::flat_hash_map<int64_t, int64_t> integers_;
  int64_t text_bytes_ = 0;
};

// `more` is of the rows that follow.
void MergeColumn(const proto::TableCensus::Column& more, proto::TableCensus::Column& column);

// Once all rows are in: orders its values, and decides which way its dates go.
void SettleColumn(proto::TableCensus::Column& column, std::string_view uri);

}  // namespace podring

// Gives a table's cells the meaning that a column's rule says.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>

#include "data/formats/csv/text_values.h"
#include "data/formats/source.h"
#include "proto/schema.pb.h"

namespace podring {

// Each result has the rows of a column of the batch, with lists if the rule or the file has them.
// An error is the batch's blame. For one thread.
class ColumnReader {
 public:
  // `mention` is such as "column 'age'".
  ColumnReader(const Column& stored, proto::ColumnRule rule, std::string mention);

  const proto::ColumnRule& rule() const { return rule_; }

  // Integers if all are, and otherwise finite reals. Dates are days.
  absl::StatusOr<RawColumn> Numbers(const RawBatch& batch, size_t column);
  // UTF-8 text. If they are `of_numbers`, each number has one spelling, or all are integers.
  absl::StatusOr<RawColumn> Categories(const RawBatch& batch, size_t column, bool of_numbers) const;
  // After the rule's map, and with text cut into its items.
  RawColumn Values(const RawColumn& stored) const;

  // `complaint` follows "line 7, column 'age': ".
  absl::Status Blame(const RawBatch& batch, const RawColumn& values, int64_t index,
                     std::string_view complaint) const;

 private:
  std::string Complain(std::string_view cell) const;

  const Column& stored_;
  proto::ColumnRule rule_;
  std::string mention_;
  absl::flat_hash_map<std::string, std::string> map_;
  std::optional<csv::DateParser> dates_;
};

}  // namespace podring

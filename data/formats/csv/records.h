// The records of delimited text whose cells may hold anything, line breaks too.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

#include "data/formats/arrow/module.h"
#include "data/formats/csv/fields.h"
#include "storage/byte_stream.h"

namespace podring::csv {

class Records {
 public:
  // Those of `width` cells are the quickest. The file is read `read_bytes` at a time.
  static absl::StatusOr<Records> Open(const storage::Entry& file, char separator, int width,
                                      int64_t read_bytes);

  // False after the last.
  absl::StatusOr<bool> Next();

  // Of the latest record, without their padding. They are valid until the next call.
  const Fields& cells() const { return cells_; }
  int64_t line() const { return line_; }

 private:
  Records(const ArrowModule& module, storage::ByteStream stream, char separator, int width,
          int64_t read_bytes);

  absl::StatusOr<bool> NextBlock();
  absl::Status ReadMore();
  void SplitOther(std::string_view text);

  const ArrowModule* module_;
  storage::ByteStream stream_;
  char separator_;
  int width_;
  int64_t read_bytes_;
  std::string text_;  // What is not yet split.
  bool begun_ = false;
  bool exhausted_ = false;
  CsvRecords block_;
  bool has_quotes_ = false;
  int64_t next_ = 0;  // In the block, like the next.
  size_t next_other_ = 0;
  Fields cells_;
  std::deque<std::string> unescaped_;
  int64_t line_ = 0;
  int64_t next_line_ = 1;
};

}  // namespace podring::csv

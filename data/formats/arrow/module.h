// What lib/libpodring_parquet.so offers. Arrow is large and slow to load, so only this module links
// it. The module links nothing of podring's, and reaches files through the interfaces here.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "data/formats/number_type.h"
#include "data/formats/table.h"
#include "storage/storage.h"

namespace podring {

class ParquetInput {
 public:
  virtual ~ParquetInput() = default;

  virtual int64_t size() const = 0;
  virtual absl::Status ReadAt(int64_t offset, std::span<uint8_t> into) const = 0;
  // The error for a fault in the file.
  virtual absl::Status Fault(std::string_view complaint) const = 0;
};

struct ParquetColumn {
  enum class Kind : uint8_t {
    kNumber,  // Or a boolean.
    kArray,   // A list of numbers or of such lists, or one of Spark ML's vectors.
    kBinary,
    kImage,  // Hugging Face's struct of bytes and a path.
    kText,
    kDecimal,
    kDate,  // Or a timestamp.
    kTextList,
    kOther,
  };

  std::string name;
  std::string type;  // As Arrow prints it.
  Kind kind = Kind::kOther;
  bool may_be_ragged = false;  // Whether it has flat lists whose type does not fix their length.
  bool has_nulls = false;      // As far as the footer says.
};

// One column of some rows, with no nulls.
struct ParquetCells {
  // For numbers and arrays.
  NumberType type;
  std::vector<int> dims;  // Of every row's array. At most kMaxFeatures values.
  std::span<const uint8_t> numbers;
  // For binary columns and images.
  std::vector<std::string_view> blobs;

  std::shared_ptr<const void> owner;  // Of what the views show, if the batch is not.
};

struct ParquetBatch {
  int64_t first_row = 0;  // In the file.
  int64_t rows = 0;
  std::vector<ParquetCells> columns;
};

// A file whose footer has been read. Any number of threads may scan it at once.
class ParquetFile {
 public:
  // Returns whether to go on. The batch is valid only during the call.
  using Visitor = absl::FunctionRef<absl::StatusOr<bool>(const ParquetBatch&)>;

  virtual ~ParquetFile() = default;

  virtual const std::vector<ParquetColumn>& columns() const = 0;
  virtual const std::vector<int64_t>& group_rows() const = 0;
  // Empty if the footer has no such key.
  virtual std::string Metadata(const std::string& key) const = 0;

  // Reads the given columns of a row group, none of which is of text or another kind.
  virtual absl::Status Scan(int group, std::span<const int> columns, int64_t batch_rows,
                            Visitor visit) const = 0;
  // Likewise, for numbers, arrays and the kinds from text on. A row is blamed by its place in the
  // file.
  virtual absl::Status ScanRaw(int group, std::span<const int> columns, int64_t batch_rows,
                               RawSink sink) const = 0;
};

class ParquetEncoder {
 public:
  struct Options {
    struct Column {
      std::string name;
      NumberType type;    // uint8, int32, int64 or float32.
      int list_size = 0;  // 0 for a single number.
    };
    std::vector<Column> columns;
    std::unordered_map<std::string, std::string> metadata;
  };

  virtual ~ParquetEncoder() = default;

  virtual absl::Status Append(std::span<const std::span<const uint8_t>> columns, int64_t rows) = 0;
  virtual absl::Status Finish() = 0;
};

// The whole records at the start of some delimited text.
struct CsvRecords {
  size_t bytes = 0;
  std::vector<std::string_view> cells;  // Of those of the expected width, by record and column.
  std::vector<std::pair<int64_t, std::string>> others;  // Each with its place among all.
  int64_t count = 0;
  std::shared_ptr<const void> owner;  // Of the cells.
};

struct ArrowModule {
  absl::StatusOr<std::unique_ptr<ParquetFile>> (*open)(std::unique_ptr<ParquetInput> input);
  absl::StatusOr<std::unique_ptr<ParquetEncoder>> (*create)(const ParquetEncoder::Options& options,
                                                            storage::Writer& file);
  absl::StatusOr<std::unique_ptr<TableWriter>> (*create_table)(const RawBatch& columns,
                                                               storage::Writer& file);
  absl::StatusOr<CsvRecords> (*split_csv)(std::string_view text, char separator, int width);
};

extern "C" const ArrowModule* PodringArrowModule();

}  // namespace podring

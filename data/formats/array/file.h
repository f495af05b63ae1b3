// A header and then a dense array of numbers, as in IDX and .npy files. Its rows are the slices
// along its first dimension.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/range.h"
#include "data/formats/number_type.h"
#include "storage/storage.h"

namespace podring {

// Reads on, and returns the number of bytes read, which is short only at the end.
using ByteReader = absl::AnyInvocable<absl::StatusOr<size_t>(std::span<uint8_t> into)>;

struct ArrayHeader {
  NumberType type;
  std::vector<int64_t> dims;   // At least one.
  bool fortran_order = false;  // The first index changes fastest.
  int64_t size = 0;            // Of the header itself.
};

// Where the bytes of a header and its array are.
struct ArrayBytes {
  std::string uri;                      // To name in messages.
  std::optional<storage::Entry> plain;  // The file, if they can be read from it at any offset.
  int64_t max_size = 0;
  std::function<absl::StatusOr<ByteReader>()> open;
};

// Fills `into` with the next part of a header.
absl::Status ReadHeaderBytes(const std::string& uri, ByteReader& reader, std::span<uint8_t> into);

class ArrayFile {
 public:
  using HeaderParser =
      std::function<absl::StatusOr<ArrayHeader>(const std::string& uri, ByteReader& reader)>;

  // These read the header, and check it against the size of the file, which may be gzipped.
  static absl::StatusOr<ArrayFile> Open(const storage::Entry& file, const HeaderParser& parse);
  static absl::StatusOr<ArrayFile> Open(ArrayBytes bytes, const HeaderParser& parse);

  const std::string& uri() const { return bytes_.uri; }
  NumberType type() const { return header_.type; }
  const std::vector<int64_t>& dims() const { return header_.dims; }
  int64_t rows() const { return dims().front(); }
  int64_t row_values() const { return row_values_; }  // At most kMaxFeatures.
  int64_t row_bytes() const { return row_values_ * type().bytes; }

  bool seekable() const { return bytes_.plain && !header_.fortran_order; }
  // Only if it is seekable.
  absl::StatusOr<std::vector<uint8_t>> ReadRows(Range range) const;

  // Reads the rows of any array in turn, each with its last index changing fastest.
  class Cursor {
   public:
    explicit Cursor(const ArrayFile& array) : array_(array) {}

    absl::StatusOr<std::vector<uint8_t>> Next(int64_t rows);
    // After the last row, checks that the file ends there, and so also its checksum.
    absl::Status Finish();

   private:
    absl::Status Start();
    absl::StatusOr<std::vector<uint8_t>> ReadOn(int64_t size);
    absl::Status LoadBand();
    absl::StatusOr<std::vector<uint8_t>> Transpose(int64_t rows);

    const ArrayFile& array_;
    ByteReader reader_;  // Null until it is needed.
    int64_t bytes_read_ = 0;
    // For Fortran order.
    int64_t next_row_ = 0;
    Range band_rows_;
    std::vector<uint8_t> band_;  // [column][row].
  };

 private:
  ArrayFile(ArrayBytes bytes, ArrayHeader header);

  absl::Status CheckSize();
  absl::Status TrailingBytes() const;
  int64_t rows_per_band() const;

  ArrayBytes bytes_;
  ArrayHeader header_;
  int64_t row_values_ = 0;
};

}  // namespace podring

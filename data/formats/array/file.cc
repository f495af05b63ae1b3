#include "data/formats/array/file.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <utility>

#include "data/formats/source.h"
#include "storage/byte_stream.h"

namespace podring {
namespace {

using storage::BadFile;

// An array in Fortran order is read in bands of rows, which take a read for each column.
constexpr int64_t kBandBytes = 64 << 20;
constexpr int64_t kMinColumnReadBytes = 16 << 10;
constexpr int64_t kMaxBandBytes = 1 << 30;

ByteReader ReaderOf(storage::ByteStream stream) {
  return
      [stream = std::move(stream)](std::span<uint8_t> into) mutable { return stream.Read(into); };
}

// For each value of a row in C order, its place in Fortran order.
std::vector<int> FortranPlaces(std::span<const int64_t> dims) {
  std::vector<int> places = {0};
  for (const int64_t dim : dims) {
    std::vector<int> deeper;
    deeper.reserve(places.size() * dim);
    for (const int place : places) {
      for (int i = 0; i < dim; ++i) deeper.push_back(place + i * std::ssize(places));
    }
    places = std::move(deeper);
  }
  return places;
}

}  // namespace

absl::Status ReadHeaderBytes(const std::string& uri, ByteReader& reader, std::span<uint8_t> into) {
  ABSL_ASSIGN_OR_RETURN(const size_t count, reader(into));
  if (count == into.size()) return absl::OkStatus();
  return BadFile(uri, "is truncated within its header; download it again");
}

ArrayFile::ArrayFile(ArrayBytes bytes, ArrayHeader header)
    : bytes_(std::move(bytes)), header_(std::move(header)) {
  const bool orders_agree = std::ranges::count(dims(), 1) >= std::ssize(dims()) - 1;
  if (orders_agree) header_.fortran_order = false;
}

absl::StatusOr<ArrayFile> ArrayFile::Open(const storage::Entry& file, const HeaderParser& parse) {
  ABSL_ASSIGN_OR_RETURN(storage::ByteStream stream, storage::ByteStream::Open(file));
  ArrayBytes bytes{.uri = file.uri, .max_size = stream.MaxSize()};
  if (!stream.gzipped()) bytes.plain = file;
  bytes.open = [file]() -> absl::StatusOr<ByteReader> {
    ABSL_ASSIGN_OR_RETURN(storage::ByteStream again, storage::ByteStream::Open(file));
    return ReaderOf(std::move(again));
  };
  return Open(std::move(bytes), parse);
}

absl::StatusOr<ArrayFile> ArrayFile::Open(ArrayBytes bytes, const HeaderParser& parse) {
  ABSL_ASSIGN_OR_RETURN(ByteReader reader, bytes.open());
  ABSL_ASSIGN_OR_RETURN(ArrayHeader header, parse(bytes.uri, reader));
  ArrayFile array(std::move(bytes), std::move(header));
  ABSL_RETURN_IF_ERROR(array.CheckSize());
  return array;
}

absl::Status ArrayFile::CheckSize() {
  const std::string shape = absl::StrJoin(dims(), "x");
  // These cannot wrap round, and are exact for any size that a file can have.
  double values = 1;
  for (const int64_t dim : std::span(dims()).subspan(1)) values *= dim;
  const double claimed = values * rows() * type().bytes;
  const double room = bytes_.max_size - header_.size;
  if (claimed > room) {
    return BadFile(uri(), absl::StrFormat("is truncated or corrupt: its header claims %s values "
                                          "(%.0f bytes), more than it can hold; download it again",
                                          shape, claimed));
  }
  if (std::ranges::count(std::span(dims()).subspan(1), 0) > 0) {
    return BadFile(uri(), absl::StrCat("is empty, with ", shape,
                                       " values; give a dataset with something to train on"));
  }
  if (bytes_.plain && claimed < room) return TrailingBytes();
  if (values > kMaxFeatures) {
    return BadFile(uri(), absl::StrCat("has ", shape, " values, past the limit of ", kMaxFeatures,
                                       " in a sample; make the samples its first dimension"));
  }
  row_values_ = static_cast<int64_t>(values);
  if (header_.fortran_order && rows_per_band() * row_bytes() > kMaxBandBytes) {
    return BadFile(uri(),
                   "is in Fortran order, and would take over 1 GiB to reorder; save "
                   "np.ascontiguousarray of it instead");
  }
  return absl::OkStatus();
}

absl::Status ArrayFile::TrailingBytes() const {
  return BadFile(uri(), absl::StrCat("has trailing bytes after the ", absl::StrJoin(dims(), "x"),
                                     " values that its header claims; correct the header or "
                                     "download it again"));
}

int64_t ArrayFile::rows_per_band() const {
  if (!bytes_.plain) return rows();
  return std::min(rows(), std::max(kBandBytes / row_bytes(), kMinColumnReadBytes / type().bytes));
}

absl::StatusOr<std::vector<uint8_t>> ArrayFile::ReadRows(Range range) const {
  std::vector<uint8_t> raw(range.size() * row_bytes());
  ABSL_RETURN_IF_ERROR(
      storage::ReadAt(*bytes_.plain, header_.size + range.begin * row_bytes(), raw));
  return raw;
}

absl::StatusOr<std::vector<uint8_t>> ArrayFile::Cursor::Next(int64_t rows) {
  return array_.header_.fortran_order ? Transpose(rows) : ReadOn(rows * array_.row_bytes());
}

absl::Status ArrayFile::Cursor::Finish() {
  if (array_.bytes_.plain) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(Start());
  std::array<uint8_t, 1> beyond{};
  ABSL_ASSIGN_OR_RETURN(const size_t count, reader_(beyond));
  return count == 0 ? absl::OkStatus() : array_.TrailingBytes();
}

absl::Status ArrayFile::Cursor::Start() {
  if (reader_ != nullptr) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(reader_, array_.bytes_.open());
  std::vector<uint8_t> header(array_.header_.size);
  return ReadHeaderBytes(array_.uri(), reader_, header);
}

absl::StatusOr<std::vector<uint8_t>> ArrayFile::Cursor::ReadOn(int64_t size) {
  ABSL_RETURN_IF_ERROR(Start());
  // Growing within the reservation touches only as much memory as the file turns out to fill.
  std::vector<uint8_t> raw;
  raw.reserve(size);
  while (std::ssize(raw) < size) {
    const size_t wanted = std::min(kRunBytes, size - std::ssize(raw));
    raw.resize(raw.size() + wanted);
    ABSL_ASSIGN_OR_RETURN(const size_t count, reader_(std::span(raw).last(wanted)));
    bytes_read_ += count;
    if (count < wanted) {
      return BadFile(array_.uri(),
                     absl::StrCat("is truncated: it has ", bytes_read_, " of the ",
                                  array_.rows() * array_.row_bytes(),
                                  " bytes that its header claims; download it again"));
    }
  }
  return raw;
}

absl::Status ArrayFile::Cursor::LoadBand() {
  band_rows_ = {.begin = next_row_,
                .end = std::min(next_row_ + array_.rows_per_band(), array_.rows())};
  if (band_rows_.size() == array_.rows()) {
    ABSL_ASSIGN_OR_RETURN(band_, ReadOn(array_.rows() * array_.row_bytes()));
    return absl::OkStatus();
  }
  const int64_t width = array_.type().bytes;
  const int64_t column_bytes = band_rows_.size() * width;
  band_.resize(array_.row_values() * column_bytes);
  for (int64_t column = 0; column < array_.row_values(); ++column) {
    ABSL_RETURN_IF_ERROR(storage::ReadAt(
        *array_.bytes_.plain, array_.header_.size + (column * array_.rows() + next_row_) * width,
        std::span(band_).subspan(column * column_bytes, column_bytes)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<uint8_t>> ArrayFile::Cursor::Transpose(int64_t rows) {
  const std::vector<int> columns = FortranPlaces(std::span(array_.dims()).subspan(1));
  const int64_t width = array_.type().bytes;
  std::vector<uint8_t> raw(rows * array_.row_bytes());
  uint8_t* into = raw.data();
  for (const int64_t end = next_row_ + rows; next_row_ < end; ++next_row_) {
    if (!band_rows_.contains(next_row_)) {
      ABSL_RETURN_IF_ERROR(LoadBand());
    }
    for (const int column : columns) {
      const int64_t place = column * band_rows_.size() + next_row_ - band_rows_.begin;
      into = std::copy_n(&band_[place * width], width, into);
    }
  }
  return raw;
}

}  // namespace podring

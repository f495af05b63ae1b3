#include "data/idx_file.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <limits>
#include <span>

#include "data/files.h"

namespace podring {
namespace {

using Word = std::array<uint8_t, 4>;

constexpr uint32_t kImagesMagic = 0x0803;
constexpr uint32_t kLabelsMagic = 0x0801;
constexpr uint32_t kInt16LabelsMagic = 0x0b01;
constexpr uint32_t kInt32LabelsMagic = 0x0c01;

constexpr int64_t kReadBytes = int64_t{1} << 20;

uint32_t BigEndian(std::span<const uint8_t> bytes) {
  uint32_t value = 0;
  for (const uint8_t byte : bytes) value = value << 8 | byte;
  return value;
}

absl::StatusOr<Word> ReadHeaderWord(ByteStream& stream) {
  Word word{};
  ABSL_ASSIGN_OR_RETURN(const size_t count, stream.Read(word));
  if (count < word.size()) {
    return BadFile(stream.path(), "is truncated within its header; download it again");
  }
  return word;
}

// 0 if a file of this kind cannot start with `magic`.
int ValueBytes(IdxFile::Kind kind, uint32_t magic) {
  if (kind == IdxFile::Kind::kImages) return magic == kImagesMagic ? 1 : 0;
  if (magic == kInt32LabelsMagic) return 4;
  if (magic == kInt16LabelsMagic) return 2;
  return magic == kLabelsMagic ? 1 : 0;
}

// Says what a file that starts with `word` is likely to be, and what to do about it.
const char* Diagnose(const Word& word) {
  const uint32_t magic = BigEndian(word);
  if (magic == kImagesMagic) return "it holds images, so check the files' names";
  if (magic == kLabelsMagic) return "it holds labels, so check the files' names";
  if (magic <= 0xffff) return "convert it to unsigned bytes, as [sample][y][x] or [sample]";
  if (word[0] == 0x1f && word[1] == 0x8b) return "it was gzipped twice, so unpack it once";
  // White space or a byte order mark may come first.
  if (std::ranges::count(word, '<') > 0) {
    return "it looks like an HTML or XML error page, so download it again";
  }
  return "download it again";
}

}  // namespace

absl::StatusOr<IdxFile> IdxFile::Open(const std::filesystem::path& path, Kind kind) {
  ABSL_ASSIGN_OR_RETURN(ByteStream stream, ByteStream::Open(path));
  IdxFile file(std::move(stream));
  ABSL_RETURN_IF_ERROR(file.ReadMagic(kind));
  ABSL_RETURN_IF_ERROR(file.ReadDims());
  return file;
}

absl::Status IdxFile::ReadMagic(Kind kind) {
  ABSL_ASSIGN_OR_RETURN(const Word word, ReadHeaderWord(stream_));
  value_bytes_ = ValueBytes(kind, BigEndian(word));
  if (value_bytes_ == 0) {
    const bool images = kind == Kind::kImages;
    return BadFile(path(),
                   absl::StrFormat("is not an IDX file of %s (magic number 0x%08x, not 0x%08x); %s",
                                   images ? "images" : "labels", BigEndian(word),
                                   images ? kImagesMagic : kLabelsMagic, Diagnose(word)));
  }
  dims_.resize(word.back());
  return absl::OkStatus();
}

absl::Status IdxFile::ReadDims() {
  std::vector<uint32_t> claimed(dims_.size());
  double bytes = value_bytes_;  // Cannot overflow, and is exact for any size that a file can have.
  for (uint32_t& dim : claimed) {
    ABSL_ASSIGN_OR_RETURN(const Word word, ReadHeaderWord(stream_));
    dim = BigEndian(word);
    bytes *= dim;
  }
  const int64_t room = stream_.MaxSize() - std::ssize(Word{}) * (1 + std::ssize(claimed));
  if (bytes > static_cast<double>(room) ||
      std::ranges::max(claimed) > std::numeric_limits<int>::max()) {
    return BadFile(path(), absl::StrFormat("is truncated or corrupt: its header claims %s values "
                                           "(%.0f bytes), more than it can hold; download it again",
                                           absl::StrJoin(claimed, "x"), bytes));
  }
  std::ranges::copy(claimed, dims_.begin());
  data_bytes_ = static_cast<int64_t>(bytes);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<uint8_t>> IdxFile::ReadBytes() {
  // Growing within the reservation touches only as much memory as the file turns out to fill.
  std::vector<uint8_t> bytes;
  bytes.reserve(data_bytes_);
  while (std::ssize(bytes) < data_bytes_) {
    const size_t wanted = std::min(kReadBytes, data_bytes_ - std::ssize(bytes));
    bytes.resize(bytes.size() + wanted);
    ABSL_ASSIGN_OR_RETURN(const size_t count, stream_.Read(std::span(bytes).last(wanted)));
    if (count < wanted) {
      return BadFile(
          path(), absl::StrCat("is truncated: it has ", bytes.size() - wanted + count, " of the ",
                               data_bytes_, " bytes that its header claims; download it again"));
    }
  }
  Word beyond{};
  ABSL_ASSIGN_OR_RETURN(const size_t trailing, stream_.Read(beyond));
  if (trailing > 0) {
    return BadFile(path(), absl::StrCat("has trailing bytes after the ", absl::StrJoin(dims_, "x"),
                                        " values that its header claims; correct the header or "
                                        "download it again"));
  }
  return bytes;
}

absl::StatusOr<std::vector<int32_t>> IdxFile::ReadIntegers() {
  ABSL_ASSIGN_OR_RETURN(const std::vector<uint8_t> bytes, ReadBytes());
  std::vector<int32_t> values(bytes.size() / value_bytes_);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint32_t bits = BigEndian(std::span(bytes).subspan(i * value_bytes_, value_bytes_));
    values[i] = value_bytes_ == 2 ? static_cast<int16_t>(bits) : static_cast<int32_t>(bits);
  }
  return values;
}

}  // namespace podring

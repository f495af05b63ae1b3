#include "data/formats/idx/header.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

namespace podring {
namespace {

using Word = std::array<uint8_t, 4>;

struct Content {
  std::string_view name;
  uint32_t usual_magic = 0;
  Range ranks;
};

constexpr Content kImages{.name = "images", .usual_magic = 0x0803, .ranks = {.begin = 2, .end = 5}};
constexpr Content kLabels{.name = "labels", .usual_magic = 0x0801, .ranks = {.begin = 1, .end = 3}};

uint32_t BigEndian(const Word& word) {
  uint32_t value = 0;
  for (const uint8_t byte : word) value = value << 8 | byte;
  return value;
}

std::optional<NumberType> TypeOf(const Word& magic) {
  using enum NumberType::Kind;
  const auto type = [](NumberType::Kind kind, int bytes) {
    return NumberType{.kind = kind, .bytes = bytes, .big_endian = true};
  };
  switch (BigEndian(magic) >> 8) {
    case 0x08:
      return type(kUnsigned, 1);
    case 0x09:
      return type(kSigned, 1);
    case 0x0b:
      return type(kSigned, 2);
    case 0x0c:
      return type(kSigned, 4);
    case 0x0d:
      return type(kFloat, 4);
    case 0x0e:
      return type(kFloat, 8);
    default:
      return std::nullopt;
  }
}

bool Holds(const Word& magic, const Content& content) {
  return TypeOf(magic) && content.ranks.contains(magic.back());
}

// Says what a file that starts with `word` is likely to be, and what to do about it.
const char* Diagnose(const Word& word) {
  if (Holds(word, kImages)) return "it holds images, so check the files' names";
  if (Holds(word, kLabels)) return "it holds labels, so check the files' names";
  if (BigEndian(word) <= 0xffff) {
    return "convert it to unsigned bytes or floats, as [sample][y][x] or [sample]";
  }
  if (word[0] == 0x1f && word[1] == 0x8b) return "it was gzipped twice, so unpack it once";
  // White space or a byte order mark may come first.
  if (std::ranges::count(word, '<') > 0) {
    return "it looks like an HTML or XML error page, so download it again";
  }
  return "download it again";
}

absl::StatusOr<ArrayHeader> ReadHeader(const std::string& uri, ByteReader& reader,
                                       const Content& content) {
  Word word{};
  ABSL_RETURN_IF_ERROR(ReadHeaderBytes(uri, reader, word));
  if (!Holds(word, content)) {
    return storage::BadFile(
        uri, absl::StrFormat("is not an IDX file of %s (magic number 0x%08x, not 0x%08x); %s",
                             content.name, BigEndian(word), content.usual_magic, Diagnose(word)));
  }
  const int rank = word.back();
  ArrayHeader header{.type = *TypeOf(word), .size = std::ssize(word) * (1 + rank)};
  for (int i = 0; i < rank; ++i) {
    ABSL_RETURN_IF_ERROR(ReadHeaderBytes(uri, reader, word));
    header.dims.push_back(BigEndian(word));
  }
  return header;
}

}  // namespace

absl::StatusOr<ArrayHeader> ReadIdxImagesHeader(const std::string& uri, ByteReader& reader) {
  return ReadHeader(uri, reader, kImages);
}

absl::StatusOr<ArrayHeader> ReadIdxLabelsHeader(const std::string& uri, ByteReader& reader) {
  return ReadHeader(uri, reader, kLabels);
}

}  // namespace podring

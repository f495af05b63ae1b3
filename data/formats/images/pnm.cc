#include "data/formats/images/pnm.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace podring {
namespace {

struct Pixmap {
  ImageHeader header;
  int white = 0;  // The largest value.
  bool text = false;
  std::string_view values;
};

// The next one after any spaces and comments. Negative if there is none.
int TakeDecimal(std::string_view& text) {
  while ((text = absl::StripLeadingAsciiWhitespace(text)).starts_with('#'))
    text.remove_prefix(std::min(text.find_first_of("\r\n"), text.size()));
  int number = -1;
  text.remove_prefix(std::from_chars(text.data(), text.data() + text.size(), number).ptr -
                     text.data());
  return number;
}

int TakeBigEndian(std::string_view& bytes, int bits) {
  int number = 0;
  for (const char byte : bytes.substr(0, bits / 8))
    number = number << 8 | static_cast<uint8_t>(byte);
  bytes.remove_prefix(bits / 8);
  return number;
}

absl::StatusOr<Pixmap> ParsePixmap(std::string_view bytes) {
  const char kind = bytes[1];
  bytes.remove_prefix(2);
  const int width = TakeDecimal(bytes);
  const int height = TakeDecimal(bytes);
  const int white = TakeDecimal(bytes);
  if (width < 1 || height < 1 || white < 1 || white > 0xffff || bytes.empty() ||
      !absl::ascii_isspace(bytes.front()))
    return CorruptImage("PPM or PGM", "its header is damaged");
  const Pixmap pixmap = {.header = {.stored = {.height = height, .width = width},
                                    .channels = kind == '3' || kind == '6' ? 3 : 1,
                                    .bits = white > 0xff ? 16 : 8},
                         .white = white,
                         .text = kind == '2' || kind == '3',
                         .values = bytes.substr(1)};
  const int pixel_bytes = pixmap.header.channels * pixmap.header.bits / 8;
  if (std::ssize(pixmap.values) / pixel_bytes < pixmap.header.stored.area())
    return CorruptImage("PPM or PGM", "it ends early");
  return pixmap;
}

}  // namespace

bool IsPnm(std::string_view bytes) {
  return bytes.size() > 3 && bytes[0] == 'P' && absl::StrContains("2356", bytes[1]) &&
         absl::ascii_isspace(bytes[2]);
}

absl::StatusOr<ImageHeader> ReadPnmHeader(std::string_view bytes) {
  ABSL_ASSIGN_OR_RETURN(const Pixmap pixmap, ParsePixmap(bytes));
  return pixmap.header;
}

absl::StatusOr<Image> DecodePnm(std::string_view bytes, const DecodeOptions& options) {
  ABSL_ASSIGN_OR_RETURN(Pixmap pixmap, ParsePixmap(bytes));
  Image image = Image::Black(pixmap.header.stored, pixmap.header.channels, pixmap.header.bits);
  const int white = (1 << image.bits) - 1;
  if (!pixmap.text && pixmap.white == white) {
    std::ranges::copy(pixmap.values.substr(0, image.pixels.size()), image.pixels.begin());
    return image;
  }
  for (int64_t i = 0; i < image.size().area() * image.channels; ++i) {
    const int value =
        pixmap.text ? TakeDecimal(pixmap.values) : TakeBigEndian(pixmap.values, image.bits);
    if (value < 0 || value > pixmap.white)
      return CorruptImage("PPM or PGM", "a value is missing or out of range");
    const double share = static_cast<double>(value) / pixmap.white;
    image.set_value(i, options.indices ? value : static_cast<int>(std::lrint(share * white)));
  }
  return image;
}

}  // namespace podring

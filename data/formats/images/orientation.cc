#include "data/formats/images/orientation.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <cstring>

namespace podring {
namespace {

using namespace std::string_view_literals;

constexpr uint32_t kOrientationTag = 0x0112;
constexpr uint32_t kLongType = 4;
constexpr size_t kEntryBytes = 12;

// In bands of columns, so that a transposed image is read within the cache.
template <int kPixelBytes>
void MovePixels(const Image& from, Orientation orientation, Image& to) {
  constexpr int kBand = 64;
  const int64_t row = int64_t{from.width} * kPixelBytes;
  const int64_t down = orientation.transposes ? kPixelBytes : row;
  const int64_t right = orientation.transposes ? row : kPixelBytes;
  for (int left = 0; left < to.width; left += kBand) {
    for (int64_t y = 0; y < to.height; ++y) {
      const uint8_t* line = &from.pixels[(orientation.mirrors_y ? to.height - 1 - y : y) * down];
      for (int x = left; x < std::min(left + kBand, to.width); ++x) {
        std::memcpy(&to.pixels[(y * to.width + x) * kPixelBytes],
                    line + (orientation.mirrors_x ? to.width - 1 - x : x) * right, kPixelBytes);
      }
    }
  }
}

}  // namespace

// The data is a TIFF file, whose first directory has entries of a tag, a type, a count and a value.
Orientation ReadOrientation(std::string_view exif) {
  absl::ConsumePrefix(&exif, "Exif\0\0"sv);
  const bool big_endian = exif.starts_with("MM");
  const auto number = [&](size_t at, size_t bytes) {
    uint32_t value = 0;
    for (size_t i = 0; i < bytes && at + bytes <= exif.size(); ++i)
      value = value << 8 | static_cast<uint8_t>(exif[at + (big_endian ? i : bytes - 1 - i)]);
    return value;
  };
  if (number(2, 2) != 42) return {};
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const uint32_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    return {.transposes = value >= 5 && value <= 8,
            .mirrors_x = value == 2 || value == 3 || value == 6 || value == 7,
            .mirrors_y = value == 3 || value == 4 || value == 7 || value == 8};
  }
  return {};
}

Image TurnUpright(Image image, Orientation orientation) {
  if (!orientation.transposes && !orientation.mirrors_x && !orientation.mirrors_y) return image;
  Image upright = Image::Black(orientation.Of(image.size()), image.channels, image.bits);
  const auto move = image.bits == 8 ? (image.channels == 1 ? MovePixels<1> : MovePixels<3>)
                                    : (image.channels == 1 ? MovePixels<2> : MovePixels<6>);
  move(image, orientation, upright);
  return upright;
}

}  // namespace podring

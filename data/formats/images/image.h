// What the decoders of all image formats take and give. Their errors are INVALID_ARGUMENT, and
// worded to follow the name of a file or of a place in one: "is a truncated or corrupt PNG image
// (...); replace or remove it".
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/str_format.h>

#include <cstdint>
#include <string_view>
#include <vector>

namespace podring {

// Past this, Pillow too takes an image for a decompression bomb.
inline constexpr int64_t kMaxPixels = 89'478'485;

struct ImageSize {
  int height = 0;
  int width = 0;

  int64_t area() const { return int64_t{height} * width; }

  friend bool operator==(ImageSize, ImageSize) = default;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, ImageSize size) {
    absl::Format(&sink, "%d pixels wide and %d high", size.width, size.height);
  }
};

struct Image {
  int height = 0;
  int width = 0;
  int channels = 0;             // 1 for grey, 3 for RGB.
  std::vector<uint8_t> pixels;  // [y][x][channel]. A value of 16 bits has its upper byte first.
  int bits = 8;                 // Or 16.

  static Image Black(ImageSize size, int channels, int bits) {
    return {.height = size.height,
            .width = size.width,
            .channels = channels,
            .pixels = std::vector<uint8_t>(size.area() * channels * bits / 8),
            .bits = bits};
  }

  ImageSize size() const { return {.height = height, .width = width}; }
  std::vector<int64_t> dims() const { return {height, width, channels}; }
  int value(int64_t i) const {
    return bits == 8 ? pixels[i] : pixels[2 * i] << 8 | pixels[2 * i + 1];
  }
  void set_value(int64_t i, int value) {
    if (bits == 16) pixels[2 * i] = value >> 8;
    pixels[bits == 8 ? i : 2 * i + 1] = value & 0xff;
  }
};

// EXIF's orientation: what makes an image upright, in this order.
struct Orientation {
  bool transposes = false;
  bool mirrors_x = false;
  bool mirrors_y = false;

  ImageSize Of(ImageSize stored) const {
    return transposes ? ImageSize{.height = stored.width, .width = stored.height} : stored;
  }
};

struct ImageHeader {
  ImageSize stored;
  int channels = 3;
  int bits = 8;
  bool palette = false;
  bool jpeg = false;
  Orientation orientation;

  ImageSize upright() const { return orientation.Of(stored); }
};

struct DecodeOptions {
  int reduction = 1;     // For a JPEG: 1, 2, 4 or 8, by which its sides are divided, rounding up.
  bool indices = false;  // Gives a palette's indices, and values of under 8 bits unscaled.
};

inline absl::Status CorruptImage(std::string_view format, std::string_view cause) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "is a truncated or corrupt %s image (%s); replace or remove it", format, cause));
}

}  // namespace podring

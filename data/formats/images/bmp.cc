#include "data/formats/images/bmp.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "data/formats/record_parts.h"

namespace podring {
namespace {

constexpr int64_t kFileHeaderBytes = 14;
constexpr int64_t kInfoHeaderBytes = 40;  // Later versions add to it.

struct Bitmap {
  ImageSize size;
  bool top_down = false;
  int bits = 0;              // Of a pixel.
  std::string_view palette;  // Blue, green, red and a spare byte for each index.
  std::string_view rows;
  int64_t row_bytes = 0;
};

absl::StatusOr<Bitmap> ParseBitmap(std::string_view bytes) {
  constexpr uint32_t kBitFields = 3;
  constexpr std::string_view kBgrFields("\0\0\xff\0\0\xff\0\0\xff\0\0\0", 12);
  if (std::ssize(bytes) < kFileHeaderBytes + kInfoHeaderBytes)
    return CorruptImage("BMP", "it ends early");
  const int64_t rows_at = LoadNumber<uint32_t>(&bytes[10]);
  const int64_t palette_at = kFileHeaderBytes + LoadNumber<uint32_t>(&bytes[14]);
  const auto width = LoadNumber<int32_t>(&bytes[18]);
  const auto height = LoadNumber<int32_t>(&bytes[22]);
  const int bits = LoadNumber<uint16_t>(&bytes[28]);
  const auto compression = LoadNumber<uint32_t>(&bytes[30]);
  const bool plain = compression == 0 || (compression == kBitFields && bits == 32 &&
                                          bytes.substr(54).starts_with(kBgrFields));
  if (palette_at < kFileHeaderBytes + kInfoHeaderBytes || !plain ||
      (bits != 1 && bits != 4 && bits != 8 && bits != 24 && bits != 32)) {
    return absl::InvalidArgumentError(
        "is a kind of BMP image that cannot be read; convert it to PNG");
  }
  if (width <= 0 || height == 0 || height == std::numeric_limits<int32_t>::min() ||
      rows_at < palette_at)
    return CorruptImage("BMP", "its header is damaged");
  const int64_t row_bytes = CeilDiv(int64_t{width} * bits, 32) * 4;
  if ((std::ssize(bytes) - rows_at) / row_bytes < std::abs(height))
    return CorruptImage("BMP", "it ends early");
  return Bitmap{.size = {.height = std::abs(height), .width = width},
                .top_down = height < 0,
                .bits = bits,
                .palette = bytes.substr(palette_at, rows_at - palette_at),
                .rows = bytes.substr(rows_at),
                .row_bytes = row_bytes};
}

}  // namespace

absl::StatusOr<ImageHeader> ReadBmpHeader(std::string_view bytes) {
  ABSL_ASSIGN_OR_RETURN(const Bitmap bitmap, ParseBitmap(bytes));
  return ImageHeader{.stored = bitmap.size, .palette = bitmap.bits <= 8};
}

absl::StatusOr<Image> DecodeBmp(std::string_view bytes, const DecodeOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Bitmap bitmap, ParseBitmap(bytes));
  const int bits = bitmap.bits;
  Image image = Image::Black(bitmap.size, bits <= 8 && options.indices ? 1 : 3, 8);
  uint8_t* into = image.pixels.data();
  for (int64_t y = 0; y < image.height; ++y) {
    const char* row = &bitmap.rows[(bitmap.top_down ? y : image.height - 1 - y) * bitmap.row_bytes];
    for (int64_t x = 0; x < image.width; ++x, into += image.channels) {
      const char* pixel = row + x * bits / 8;
      if (bits <= 8) {
        const size_t index =
            static_cast<uint8_t>(*pixel) >> (8 - bits - x * bits % 8) & ((1 << bits) - 1);
        if (options.indices) *into = index;
        if (options.indices || 4 * index + 3 > bitmap.palette.size()) continue;
        pixel = &bitmap.palette[4 * index];
      }
      std::reverse_copy(pixel, pixel + 3, into);
    }
  }
  return image;
}

}  // namespace podring

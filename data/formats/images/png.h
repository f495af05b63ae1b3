#pragma once

#include <span>
#include <string>

#include "data/formats/images/image.h"

namespace podring {

absl::StatusOr<ImageHeader> ReadPngHeader(std::string_view bytes);
absl::StatusOr<Image> DecodePng(std::string_view bytes, const DecodeOptions& options);

// Of an image of 8 bits.
absl::StatusOr<std::string> EncodePng(const Image& image);

// A mask of [y][x] classes, which are the indices of Pascal VOC's palette.
absl::StatusOr<std::string> EncodePalettePng(std::span<const uint8_t> classes, ImageSize size);

}  // namespace podring

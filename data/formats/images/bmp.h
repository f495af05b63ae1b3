// Windows bitmaps without compression.
#pragma once

#include "data/formats/images/image.h"

namespace podring {

absl::StatusOr<ImageHeader> ReadBmpHeader(std::string_view bytes);
absl::StatusOr<Image> DecodeBmp(std::string_view bytes, const DecodeOptions& options);

}  // namespace podring

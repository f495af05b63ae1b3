#pragma once

#include "data/formats/images/image.h"

namespace podring {

absl::StatusOr<ImageHeader> ReadJpegHeader(std::string_view bytes);
absl::StatusOr<Image> DecodeJpeg(std::string_view bytes, const DecodeOptions& options);

}  // namespace podring

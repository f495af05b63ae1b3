// Netpbm's PGM and PPM, as bytes or as text.
#pragma once

#include "data/formats/images/image.h"

namespace podring {

bool IsPnm(std::string_view bytes);
absl::StatusOr<ImageHeader> ReadPnmHeader(std::string_view bytes);
absl::StatusOr<Image> DecodePnm(std::string_view bytes, const DecodeOptions& options);

}  // namespace podring

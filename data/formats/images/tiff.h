// The first page of a TIFF file, if it is grey, RGB or of a palette, with up to 16 bits a value.
#pragma once

#include "data/formats/images/image.h"

namespace podring {

bool IsTiff(std::string_view bytes);
absl::StatusOr<ImageHeader> ReadTiffHeader(std::string_view bytes);
absl::StatusOr<Image> DecodeTiff(std::string_view bytes, const DecodeOptions& options);

}  // namespace podring

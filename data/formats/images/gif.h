// Of an animation, the first frame is read.
#pragma once

#include "data/formats/images/image.h"

namespace podring {

absl::StatusOr<ImageHeader> ReadGifHeader(std::string_view bytes);
absl::StatusOr<Image> DecodeGif(std::string_view bytes, const DecodeOptions& options);

}  // namespace podring

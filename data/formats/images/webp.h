// Of an animation, the first frame is read.
#pragma once

#include "data/formats/images/image.h"

namespace podring {

absl::StatusOr<ImageHeader> ReadWebpHeader(std::string_view bytes);
absl::StatusOr<Image> DecodeWebp(std::string_view bytes, const DecodeOptions& options);

}  // namespace podring

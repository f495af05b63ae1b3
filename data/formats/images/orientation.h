// EXIF's orientation, which says how a camera was held.
#pragma once

#include <string_view>

#include "data/formats/images/image.h"

namespace podring {

// From EXIF data, with or without its prefix "Exif\0\0". Damaged data leaves an image as it is.
Orientation ReadOrientation(std::string_view exif);

Image TurnUpright(Image image, Orientation orientation);

}  // namespace podring

// Draws a view of a decoded image.
#pragma once

#include <absl/status/status.h>

#include <cstdint>

#include "data/formats/images/image.h"
#include "data/photos/view.h"

namespace podring {

// An upright image, which may have been decoded at a reduced scale.
struct Photo {
  Image image;
  ImageSize size;  // At full scale, like the next.
  // By how much the first row and column overhang. Those of a reduced image that was mirrored do.
  ImageSize overhang;
  int reduction = 1;
};

// Bilinear with antialiasing, and padded with black. It fills [channel][y][x], and repeats a grey
// image in each of the `channels`. `Value` is uint8_t for an image of 8 bits, and float for 16.
template <typename Value>
absl::Status DrawImage(const Photo& photo, const View& view, int channels, Value* into);

// By the nearest pixel, as Pillow picks it. The mask has one channel.
void DrawMask(const Image& mask, const View& view, float padding, float* into);

}  // namespace podring

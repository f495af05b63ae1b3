#pragma once

#include <cstdint>
#include <optional>

#include "common/shape.h"

namespace podring {

// A field of a sample that is a view of an image: an input, or the mask of one.
struct ImageField {
  int index = 0;  // In a Batch.
  Shape shape;    // Of the view.
  int bits = 8;
  std::optional<Shape> array;  // Set if the image is stored as bytes of this shape, not as a file.
  bool mask = false;
  bool binary = false;  // As in proto::Mask.
  int32_t padding = 0;  // The value outside the image.
};

}  // namespace podring

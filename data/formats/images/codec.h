// PNG and JPEG. Errors are INVALID_ARGUMENT, and worded to follow the name of a file or of a place
// in one: "is a truncated or corrupt PNG image (...); replace or remove it".
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "data/formats/cells.h"

namespace podring {

// How many images are looked at, on opening, for one that is in colour.
inline constexpr int64_t kProbedImages = 64;

struct Image {
  int height = 0;
  int width = 0;
  int channels = 0;             // 1 for grey, 3 for RGB.
  std::vector<uint8_t> pixels;  // [y][x][channel]. A value of 16 bits has its upper byte first.
  int bits = 8;                 // Or 16.

  std::vector<int64_t> dims() const { return {height, width, channels}; }

  // Adds it as one sample, or returns a complaint.
  std::optional<std::string> AppendTo(proto::Field::Type type, Values& into) const;
};

// Whether it starts as a PNG or JPEG file does.
bool IsEncodedImage(std::string_view bytes);

// Gives the values as they are stored: alpha is dropped, and gamma,
// colour profiles and EXIF rotation are ignored. Refuses, from its header, an image of more than
// kMaxFeatures values.
absl::StatusOr<Image> DecodeImage(std::string_view bytes);

// Decodes an image that must have the `dims` and `bits` of another, which messages call `other`.
// Grey becomes colour if need be, and colour becomes grey if that loses nothing.
absl::StatusOr<Image> DecodeImageLike(std::string_view bytes, std::span<const int64_t> dims,
                                      int bits, std::string_view other);

}  // namespace podring

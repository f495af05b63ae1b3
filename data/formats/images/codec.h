// Image files of all formats, told apart by their contents. Errors are as image.h describes them.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "data/formats/images/image.h"
#include "data/formats/source.h"

namespace podring {

// How many images are looked at, on opening, for one that is in colour.
inline constexpr int64_t kProbedImages = 64;

// Whether it starts as such a file does.
bool IsEncodedImage(std::string_view bytes);

// Refuses an image of more than kMaxPixels.
absl::StatusOr<ImageHeader> ReadImageHeader(std::string_view bytes);

// Gives the values as they are stored, turned upright. Alpha is dropped, and gamma and colour
// profiles are ignored.
absl::StatusOr<Image> DecodeImage(std::string_view bytes, const DecodeOptions& options = {});

// Makes the column one of images like this one.
absl::Status DescribeImage(std::string_view bytes, Column& column);

// Grey becomes colour if need be, and colour becomes grey if that loses nothing.
void TryChannels(Image& image, int channels);

// Decodes an image that must have the `dims` and `bits` of another, which messages call `other`.
absl::StatusOr<Image> DecodeImageLike(std::string_view bytes, std::span<const int64_t> dims,
                                      int bits, std::string_view other);

// The complaint about images of two sizes, which names the flags that would allow them.
std::string MixedSizes(ImageSize size, std::string_view other, ImageSize other_size);

// Adds it as one sample, or returns a complaint.
std::optional<std::string> AppendImage(const Image& image, proto::Field::Type type, Values& into);

}  // namespace podring

// What a few of a source's encoded images say about all of them.
#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "data/formats/images/image.h"
#include "data/formats/source.h"

namespace podring {

struct ProbedImage {
  EncodedImage file;  // Without its bytes.
  ImageSize size;
};

// Of an even spread of the images, or else of the first. One that cannot be read is left out, for
// the reading proper to report.
std::vector<ProbedImage> ProbeImages(const Source& source, int column);

struct ProbedMasks {
  bool binary = false;  // As in proto::Mask.
  int largest = 0;      // As they are read, but for 255, which is seldom a class.
};

ProbedMasks ProbeMasks(const Source& source, int column);

// The upright size of a sample of a source that has Source::ImageName. It reads the file.
absl::StatusOr<ImageSize> ImageSizeOf(const Source& source, int64_t sample);

}  // namespace podring

// Which part of an image a sample shows, and at what scale. It is all torchvision's arithmetic.
#pragma once

#include <string>

#include "common/random.h"
#include "data/formats/images/image.h"
#include "proto/job.pb.h"

namespace podring {

struct Box {
  int top = 0;
  int left = 0;
  ImageSize size;
};

// `source` is cut from the upright image and resized to `scaled`, and `window` is cut from that.
// Where the window overhangs, the sample is padded.
struct View {
  Box source;
  ImageSize scaled;
  Box window;
};

// As Resize and then CenterCrop.
View FixedView(const proto::Resizing& resizing, ImageSize image);

// As RandomResizedCrop.
View RandomView(const proto::RandomCrop& crop, ImageSize image, RandomKey key);

// By how much a JPEG may be reduced as it is decoded, for such views: 1, 2, 4 or 8.
int ReductionFor(const proto::Resizing& resizing, ImageSize image);
int ReductionFor(const proto::RandomCrop& crop, ImageSize image);

// As flags: "--resize 256 --center-crop 224".
std::string ResizingText(const proto::Resizing& resizing);

}  // namespace podring

// Random changes to a training image, distributed as torchvision's are.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <span>

#include "common/random.h"
#include "common/shape.h"
#include "proto/job.pb.h"

namespace podring {

// INVALID_ARGUMENT, naming the flag, if samples of this shape cannot be changed so.
absl::Status CheckAugmentation(const proto::Augmentation& augmentation, const Shape& shape);

// Values that lie over an image, such as a class for each pixel, stored as [plane][y][x][depth].
struct ImageMap {
  int64_t planes = 1;
  int64_t height = 1;
  int64_t width = 1;
  int64_t depth = 1;
  std::optional<float> padding;  // What a crop adds. Default: the nearest value at the edge.

  int64_t size() const { return planes * height * width * depth; }
};

// How labels of these dims have to move with their image. Nothing if the image does not move, or if
// they are a plain vector. INVALID_ARGUMENT if they may be a map that cannot be moved alike.
absl::StatusOr<std::optional<ImageMap>> MapOfLabels(const proto::Augmentation& augmentation,
                                                    const Shape& shape,
                                                    std::span<const int64_t> label_dims);

// The draws for JitterColors, apart from those below.
RandomKey JitterKey(RandomKey key);

// Crops, flips and erases a normalized image in place, in that order. `black` is what a raw 0 is
// normalized to in each channel. Each change has draws of its own, which the others do not disturb.
//
// Without `black`, the crop repeats the image's edge. That is for an image with a map that has no
// value for padding.
void Augment(const proto::Augmentation& augmentation, const Shape& shape,
             std::span<const float> black, RandomKey key, float* image);

// Crops and flips a map in place, as Augment does to its image of `shape` under the same key.
void MoveMap(const proto::Augmentation& augmentation, const Shape& shape, const ImageMap& map,
             RandomKey key, float* values);

}  // namespace podring

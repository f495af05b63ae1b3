// Random changes to a training image, distributed as torchvision's are.
#pragma once

#include <absl/status/status.h>

#include <span>

#include "common/random.h"
#include "common/shape.h"
#include "proto/job.pb.h"

namespace podring {

// INVALID_ARGUMENT, naming the flag, if samples of this shape cannot be changed so.
absl::Status CheckAugmentation(const proto::Augmentation& augmentation, const Shape& shape);

// Crops, flips and erases a normalized image in place, in that order. `black` is what a raw 0 is
// normalized to in each channel. Each change has draws of its own, which the others do not disturb.
void Augment(const proto::Augmentation& augmentation, const Shape& shape,
             std::span<const float> black, RandomKey key, float* image);

}  // namespace podring

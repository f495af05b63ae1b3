// torchvision's ColorJitter, as it works on Pillow's images.
#pragma once

#include <cstdint>

#include "common/random.h"
#include "common/shape.h"
#include "proto/job.pb.h"

namespace podring {

// Changes [channel][y][x] bytes of one channel or three, in place.
void JitterColors(const proto::ColorJitter& jitter, const Shape& shape, RandomKey key,
                  uint8_t* image);

}  // namespace podring

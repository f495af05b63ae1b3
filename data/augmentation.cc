#include "data/augmentation.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace podring {
namespace {

enum Draw : uint8_t { kCropY, kCropX, kFlip, kWhetherToErase, kWhatToErase };

// RandomErasing's defaults.
constexpr int kEraseAttempts = 10;
constexpr double kLeastErasedShare = 0.02;
constexpr double kMostErasedShare = 0.33;
constexpr double kLeastErasedRatio = 0.3;
constexpr double kMostErasedRatio = 3.3;

// Makes plane[y][x] what plane[y + dy][x + dx] was, or `black` if that is outside.
void ShiftPlane(const Shape& shape, int dy, int dx, float black, float* plane) {
  const int64_t offset = int64_t{dy} * shape.width + dx;
  std::memmove(plane + std::max<int64_t>(-offset, 0), plane + std::max<int64_t>(offset, 0),
               (shape.plane() - std::abs(offset)) * sizeof(float));
  for (int y = 0; y < shape.height; ++y) {
    float* row = plane + y * shape.width;
    if (y + dy < 0 || y + dy >= shape.height) {
      std::fill_n(row, shape.width, black);
    } else {
      std::fill_n(dx > 0 ? row + shape.width - dx : row, std::abs(dx), black);
    }
  }
}

void EraseRectangle(const Shape& shape, RandomKey key, float* image) {
  for (int attempt = 0; attempt < kEraseAttempts; ++attempt) {
    const RandomKey draws = key.Child(attempt);
    const double area =
        shape.plane() *
        (kLeastErasedShare + (kMostErasedShare - kLeastErasedShare) * draws.Child(0).Unit());
    const double ratio =
        kLeastErasedRatio * std::pow(kMostErasedRatio / kLeastErasedRatio, draws.Child(1).Unit());
    const int64_t height = std::llround(std::sqrt(area * ratio));
    const int64_t width = std::llround(std::sqrt(area / ratio));
    if (height >= shape.height || width >= shape.width) continue;

    const int64_t top = draws.Child(2).Below(shape.height - height + 1);
    const int64_t left = draws.Child(3).Below(shape.width - width + 1);
    for (int channel = 0; channel < shape.channels; ++channel) {
      for (int64_t y = top; y < top + height; ++y) {
        std::fill_n(image + channel * shape.plane() + y * shape.width + left, width, 0.0F);
      }
    }
    return;
  }
}

}  // namespace

absl::Status CheckAugmentation(const proto::Augmentation& augmentation, const Shape& shape) {
  const int padding = augmentation.crop_padding();
  const double erase = augmentation.erase_probability();
  if (!(erase >= 0) || erase > 1) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--erase must be a probability from 0 to 1, not %g", erase));
  }
  if (shape.plane() == 1 && (padding != 0 || augmentation.flip() || erase > 0)) {
    const char* flag = augmentation.flip() ? "--flip" : "--erase";
    return absl::InvalidArgumentError(
        absl::StrFormat("%s needs images, but the samples are flat rows of %d values; leave it "
                        "out, or pass --shape if they are images",
                        padding != 0 ? "--crop" : flag, shape.channels));
  }
  if (const int side = std::min(shape.height, shape.width); padding < 0 || padding >= side) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--crop must be a padding from 0 to %d for images of %v, not %d", side - 1,
                        shape, padding));
  }
  return absl::OkStatus();
}

void Augment(const proto::Augmentation& augmentation, const Shape& shape,
             std::span<const float> black, RandomKey key, float* image) {
  if (const int padding = augmentation.crop_padding(); padding > 0) {
    const int dy = static_cast<int>(key.Child(kCropY).Below(2 * padding + 1)) - padding;
    const int dx = static_cast<int>(key.Child(kCropX).Below(2 * padding + 1)) - padding;
    for (int channel = 0; channel < shape.channels; ++channel) {
      ShiftPlane(shape, dy, dx, black[channel], image + channel * shape.plane());
    }
  }
  if (augmentation.flip() && key.Child(kFlip).Unit() < 0.5F) {
    for (float* row = image; row != image + shape.size(); row += shape.width) {
      std::reverse(row, row + shape.width);
    }
  }
  if (key.Child(kWhetherToErase).Unit() < augmentation.erase_probability()) {
    EraseRectangle(shape, key.Child(kWhatToErase), image);
  }
}

}  // namespace podring

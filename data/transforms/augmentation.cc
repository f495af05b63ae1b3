#include "data/transforms/augmentation.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <vector>

namespace podring {
namespace {

enum Draw : uint8_t { kCropY, kCropX, kFlip, kWhetherToErase, kWhatToErase, kJitter };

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

// Makes each of `count` items what the item `by` places on was, or the one at that end.
void ShiftToEdge(int64_t count, int64_t item_floats, int64_t by, float* items) {
  if (by == 0) return;
  const int64_t gap = std::abs(by) * item_floats;
  const int64_t kept = count * item_floats - gap;
  std::memmove(by > 0 ? items : items + gap, by > 0 ? items + gap : items, kept * sizeof(float));
  const float* edge = by > 0 ? items + kept - item_floats : items + gap;
  float* empty = by > 0 ? items + kept : items;
  for (int64_t i = 0; i < gap; i += item_floats) std::copy_n(edge, item_floats, empty + i);
}

int CropShift(int padding, RandomKey key) {
  return static_cast<int>(key.Below(2 * padding + 1)) - padding;
}

bool Flips(const proto::Augmentation& augmentation, RandomKey key) {
  return augmentation.flip() && key.Child(kFlip).Unit() < 0.5F;
}

void CropOnBlack(int padding, const Shape& shape, std::span<const float> black, RandomKey key,
                 float* image) {
  const int dy = CropShift(padding, key.Child(kCropY));
  const int dx = CropShift(padding, key.Child(kCropX));
  for (int channel = 0; channel < shape.channels; ++channel) {
    ShiftPlane(shape, dy, dx, black[channel], image + channel * shape.plane());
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
  if (augmentation.has_color_jitter() &&
      (shape.plane() == 1 || (shape.channels != 1 && shape.channels != 3))) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--color-jitter needs grey or RGB images, but the samples are %v; leave it out", shape));
  }
  if (const int side = std::min(shape.height, shape.width); padding < 0 || padding >= side) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--crop must be a padding from 0 to %d for images of %v, not %d", side - 1,
                        shape, padding));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<ImageMap>> MapOfLabels(const proto::Augmentation& augmentation,
                                                    const Shape& shape,
                                                    std::span<const int64_t> label_dims) {
  const bool crops = augmentation.crop_padding() > 0;
  std::vector<int64_t> dims(label_dims.begin(), label_dims.end());
  std::vector<int64_t> sides = {shape.height, shape.width};
  std::erase(dims, 1);
  std::erase(sides, 1);
  if ((!crops && !augmentation.flip()) || dims.empty() || sides.empty()) return std::nullopt;
  const int64_t size = std::reduce(dims.begin(), dims.end(), int64_t{1}, std::multiplies());
  const int64_t layers = size / shape.plane();
  const bool has_sides = dims.size() >= sides.size();
  if ((dims.size() == 1 && size == shape.plane()) ||
      (has_sides && std::equal(sides.rbegin(), sides.rend(), dims.rbegin()))) {
    return ImageMap{.planes = layers, .height = shape.height, .width = shape.width};
  }
  if (has_sides && std::equal(sides.begin(), sides.end(), dims.begin())) {
    return ImageMap{.height = shape.height, .width = shape.width, .depth = layers};
  }
  if (dims.size() == 1 && size % shape.plane() != 0) return std::nullopt;

  // A map at another scale can be flipped, but shifted only by whole pixels of its own.
  const int64_t width = dims.back();
  const int64_t height = dims.size() > 1 ? dims[dims.size() - 2] : 0;
  const bool to_scale = height * shape.width == width * shape.height;
  if (to_scale && (!crops || (height % shape.height == 0 && width % shape.width == 0))) {
    return ImageMap{.planes = size / (height * width), .height = height, .width = width};
  }
  const char* flag = crops ? "--crop" : "--flip";
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s moves images of %dx%d, but labels of %s cannot be moved alike; leave %s out, or make the "
      "model's output and the labels maps of the image's size",
      flag, shape.height, shape.width, absl::StrJoin(label_dims, "x"), flag));
}

void MoveMap(const proto::Augmentation& augmentation, const Shape& shape, const ImageMap& map,
             RandomKey key, float* values) {
  const int64_t row_floats = map.width * map.depth;
  if (const int padding = augmentation.crop_padding(); padding > 0) {
    const int64_t dy = CropShift(padding, key.Child(kCropY)) * (map.height / shape.height);
    const int64_t dx = CropShift(padding, key.Child(kCropX)) * (map.width / shape.width);
    for (int64_t i = 0; i < map.planes; ++i) {
      float* plane = values + i * map.height * row_floats;
      if (map.padding) {
        ShiftPlane({.height = static_cast<int>(map.height), .width = static_cast<int>(row_floats)},
                   static_cast<int>(dy), static_cast<int>(dx * map.depth), *map.padding, plane);
        continue;
      }
      ShiftToEdge(map.height, row_floats, dy, plane);
      for (int64_t y = 0; y < map.height; ++y)
        ShiftToEdge(map.width, map.depth, dx, plane + y * row_floats);
    }
  }
  if (!Flips(augmentation, key)) return;
  for (float* row = values; row != values + map.size(); row += row_floats) {
    std::reverse(row, row + row_floats);
    // That has also reversed the values within each pixel.
    for (int64_t x = 0; map.depth > 1 && x < row_floats; x += map.depth) {
      std::reverse(row + x, row + x + map.depth);
    }
  }
}

RandomKey JitterKey(RandomKey key) { return key.Child(kJitter); }

void Augment(const proto::Augmentation& augmentation, const Shape& shape,
             std::span<const float> black, RandomKey key, float* image) {
  if (black.empty()) {
    MoveMap(augmentation, shape,
            {.planes = shape.channels, .height = shape.height, .width = shape.width}, key, image);
  } else {
    if (augmentation.crop_padding() > 0) {
      CropOnBlack(augmentation.crop_padding(), shape, black, key, image);
    }
    if (Flips(augmentation, key)) {
      for (float* row = image; row != image + shape.size(); row += shape.width) {
        std::reverse(row, row + shape.width);
      }
    }
  }
  if (key.Child(kWhetherToErase).Unit() < augmentation.erase_probability()) {
    EraseRectangle(shape, key.Child(kWhatToErase), image);
  }
}

}  // namespace podring

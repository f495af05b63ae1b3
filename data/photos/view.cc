#include "data/photos/view.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace podring {
namespace {

// RandomResizedCrop's defaults.
constexpr int kAttempts = 10;
constexpr double kLeastArea = 0.08;
constexpr double kLeastRatio = 3.0 / 4;
constexpr double kMostRatio = 4.0 / 3;

constexpr int kMostReduction = 8;
// Keeps the longer side of a sliver within an int.
constexpr int64_t kLongestSide = 1 << 26;

// As Python does: halves go to the even side.
int Round(double value) { return static_cast<int>(std::lrint(value)); }

double LeastArea(const proto::RandomCrop& crop) {
  return crop.least_area() > 0 ? crop.least_area() : kLeastArea;
}

ImageSize Scaled(const proto::Resizing& resizing, ImageSize image) {
  if (resizing.height() > 0) return {.height = resizing.height(), .width = resizing.width()};
  if (resizing.shorter_side() == 0) return image;
  const auto scale = [&](int64_t side) {
    return static_cast<int>(std::min(
        side * resizing.shorter_side() / std::min(image.height, image.width), kLongestSide));
  };
  return {.height = scale(image.height), .width = scale(image.width)};
}

int CentredStart(int side, int crop) {
  return side < crop ? (side - crop) / 2 : Round((side - crop) / 2.0);
}

Box RandomBox(const proto::RandomCrop& crop, ImageSize image, RandomKey key) {
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const RandomKey draws = key.Child(attempt);
    const double area =
        image.area() * std::lerp(LeastArea(crop), 1.0, double{draws.Child(0).Unit()});
    const double ratio = kLeastRatio * std::pow(kMostRatio / kLeastRatio, draws.Child(1).Unit());
    const int height = Round(std::sqrt(area / ratio));
    const int width = Round(std::sqrt(area * ratio));
    if (height < 1 || width < 1 || height > image.height || width > image.width) continue;
    return {.top = static_cast<int>(draws.Child(2).Below(image.height - height + 1)),
            .left = static_cast<int>(draws.Child(3).Below(image.width - width + 1)),
            .size = {.height = height, .width = width}};
  }
  const ImageSize size = {.height = std::min(image.height, Round(image.width / kLeastRatio)),
                          .width = std::min(image.width, Round(image.height * kMostRatio))};
  return {.top = (image.height - size.height) / 2,
          .left = (image.width - size.width) / 2,
          .size = size};
}

int PowerOfTwoUpTo(double most) {
  int reduction = 1;
  while (reduction < kMostReduction && 2 * reduction <= most) reduction *= 2;
  return reduction;
}

std::string SizeText(int height, int width, bool always_both) {
  return height == width && !always_both ? absl::StrCat(height) : absl::StrCat(height, "x", width);
}

}  // namespace

View FixedView(const proto::Resizing& resizing, ImageSize image) {
  const ImageSize scaled = Scaled(resizing, image);
  const ImageSize size = resizing.crop_height() == 0 ? scaled
                                                     : ImageSize{.height = resizing.crop_height(),
                                                                 .width = resizing.crop_width()};
  return {.source = {.size = image},
          .scaled = scaled,
          .window = {.top = CentredStart(scaled.height, size.height),
                     .left = CentredStart(scaled.width, size.width),
                     .size = size}};
}

View RandomView(const proto::RandomCrop& crop, ImageSize image, RandomKey key) {
  const ImageSize square = {.height = crop.side(), .width = crop.side()};
  return {.source = RandomBox(crop, image, key), .scaled = square, .window = {.size = square}};
}

// The resize still halves the image, so its filter and not the decoder's shapes the result.
int ReductionFor(const proto::Resizing& resizing, ImageSize image) {
  const ImageSize scaled = Scaled(resizing, image);
  return PowerOfTwoUpTo(
      std::min(image.height / (2.0 * scaled.height), image.width / (2.0 * scaled.width)));
}

// Not even the smallest crop has to be enlarged.
int ReductionFor(const proto::RandomCrop& crop, ImageSize image) {
  const double least_side = std::sqrt(LeastArea(crop) * image.area() * kLeastRatio);
  return PowerOfTwoUpTo(std::min<double>(least_side, std::min(image.height, image.width)) /
                        crop.side());
}

std::string ResizingText(const proto::Resizing& resizing) {
  std::vector<std::string> flags;
  if (resizing.shorter_side() > 0)
    flags.push_back(absl::StrCat("--resize ", resizing.shorter_side()));
  if (resizing.height() > 0)
    flags.push_back("--resize " + SizeText(resizing.height(), resizing.width(), true));
  if (resizing.crop_height() > 0)
    flags.push_back("--center-crop " +
                    SizeText(resizing.crop_height(), resizing.crop_width(), false));
  return absl::StrJoin(flags, " ");
}

}  // namespace podring

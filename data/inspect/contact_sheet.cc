#include "data/inspect/contact_sheet.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "data/formats/images/png.h"

namespace podring {
namespace {

constexpr int kMostSide = 128;  // Larger images are thinned.
constexpr int kGap = 2;
constexpr uint8_t kBackground = 128;

}  // namespace

absl::StatusOr<std::string> ContactSheet(const Statistics& statistics, const Shape& shape) {
  Moments range = {.least = 0, .most = 255};
  if (statistics.floats) {
    range = {};
    for (const Moments& channel : statistics.channels) range.Merge(channel);
  }
  const double scale = range.most > range.least ? 255 / (double{range.most} - range.least) : 0;

  const int64_t stride = CeilDiv(std::max(shape.height, shape.width), kMostSide);
  const auto height = static_cast<int>(CeilDiv(shape.height, stride));
  const auto width = static_cast<int>(CeilDiv(shape.width, stride));
  const Shape sheet = {
      .channels = shape.channels < 3 ? 1 : 3,
      .height = kGap + static_cast<int>(statistics.examples.size()) * (height + kGap),
      .width = kGap + Statistics::kExamplesPerClass * (width + kGap)};
  std::vector<uint8_t> pixels(sheet.size(), kBackground);
  const auto draw = [&](const std::vector<float>& sample, int64_t top, int64_t left) {
    for (int64_t y = 0; y < height; ++y) {
      uint8_t* pixel = &pixels[((top + y) * sheet.width + left) * sheet.channels];
      for (int64_t x = 0; x < width; ++x) {
        for (int channel = 0; channel < sheet.channels; ++channel) {
          const double value = sample[channel * shape.plane() + (y * shape.width + x) * stride];
          *pixel++ = static_cast<uint8_t>(std::lround((value - range.least) * scale));
        }
      }
    }
  };

  int64_t top = kGap;
  for (const auto& [label, samples] : statistics.examples) {
    for (int64_t i = 0; i < std::ssize(samples); ++i) {
      draw(samples[i], top, kGap + i * (width + kGap));
    }
    top += height + kGap;
  }
  return EncodePng({.height = sheet.height,
                    .width = sheet.width,
                    .channels = sheet.channels,
                    .pixels = std::move(pixels)});
}

}  // namespace podring

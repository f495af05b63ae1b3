#include "data/transforms/color_jitter.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/for_each_isa.h"

namespace podring {
namespace {

enum Change : uint8_t { kBrightness, kContrast, kSaturation, kHue, kChanges };

// ITU-R 601's luma.
[[gnu::always_inline]] inline int Grey(int red, int green, int blue) {
  return (19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16;
}

// Moves a value away from `base`, or toward it.
[[gnu::always_inline]] inline uint8_t Blend(int base, int value, float factor) {
  const int blended =
      static_cast<int>(static_cast<float>(base) + factor * static_cast<float>(value - base));
  return std::min(std::max(blended, 0), 255);
}

PODRING_FOR_EACH_ISA void BlendAll(int base, float factor, int64_t count, uint8_t* values) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) values[i] = Blend(base, values[i], factor);
}

// `stride` is from one channel to the next, or 0 in a grey image.
PODRING_FOR_EACH_ISA int MeanGrey(int64_t plane, int64_t stride, const uint8_t* image) {
  int64_t sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < plane; ++i)
    sum += Grey(image[i], image[i + stride], image[i + 2 * stride]);
  return static_cast<int>((2 * sum + plane) / (2 * plane));
}

PODRING_FOR_EACH_ISA void Saturate(float factor, int64_t plane, uint8_t* image) {
  uint8_t* green = image + plane;
  uint8_t* blue = green + plane;
#pragma omp simd
  for (int64_t i = 0; i < plane; ++i) {
    const int grey = Grey(image[i], green[i], blue[i]);
    image[i] = Blend(grey, image[i], factor);
    green[i] = Blend(grey, green[i], factor);
    blue[i] = Blend(grey, blue[i], factor);
  }
}

// One channel of a colour. `hue` is in units of `range` for a sixth of a turn, counted from where
// the channel begins to fall, and is under three turns.
[[gnu::always_inline]] inline uint8_t OfHue(int hue, int most, int range) {
  hue -= hue >= 12 * range ? 12 * range : hue >= 6 * range ? 6 * range : 0;
  return most - std::max(std::min(std::min(hue, 4 * range - hue), range), 0);
}

// Turns each pixel's hue by `sixths` of a turn, from 0 to 6. Its largest and least values stay.
PODRING_FOR_EACH_ISA void TurnHue(float sixths, int64_t plane, uint8_t* image) {
  uint8_t* green = image + plane;
  uint8_t* blue = green + plane;
#pragma omp simd
  for (int64_t i = 0; i < plane; ++i) {
    const int r = image[i];
    const int g = green[i];
    const int b = blue[i];
    const int most = std::max(r, std::max(g, b));
    const int range = most - std::min(r, std::min(g, b));
    const int hue = (most == r   ? g - b
                     : most == g ? 2 * range + b - r
                                 : 4 * range + r - g) +
                    static_cast<int>(std::rint(sixths * static_cast<float>(range)));
    image[i] = OfHue(hue + 5 * range, most, range);
    green[i] = OfHue(hue + 3 * range, most, range);
    blue[i] = OfHue(hue + range, most, range);
  }
}

}  // namespace

void JitterColors(const proto::ColorJitter& jitter, const Shape& shape, RandomKey key,
                  uint8_t* image) {
  std::array order = {kBrightness, kContrast, kSaturation, kHue};
  for (size_t i = 1; i < order.size(); ++i)
    std::swap(order[i], order[key.Child(kChanges).Child(i).Below(i + 1)]);
  const std::array amounts = {jitter.brightness(), jitter.contrast(), jitter.saturation(),
                              jitter.hue()};
  const int64_t plane = shape.plane();
  const bool colour = shape.channels == 3;
  for (const Change change : order) {
    const double amount = amounts[change];
    if (amount == 0) continue;
    const double draw = key.Child(change).Unit();
    const auto factor = static_cast<float>(std::lerp(std::max(1 - amount, 0.0), 1 + amount, draw));
    if (change == kBrightness) BlendAll(0, factor, shape.size(), image);
    if (change == kContrast)
      BlendAll(MeanGrey(plane, colour ? plane : 0, image), factor, shape.size(), image);
    if (change == kSaturation && colour) Saturate(factor, plane, image);
    if (change == kHue && colour) {
      const double turn = std::lerp(-amount, amount, draw);
      TurnHue(static_cast<float>(6 * (turn - std::floor(turn))), plane, image);
    }
  }
}

}  // namespace podring

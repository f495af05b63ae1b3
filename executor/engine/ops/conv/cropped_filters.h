#pragma once

#include <span>
#include <vector>

#include "executor/engine/ops/conv/geometry.h"
#include "executor/engine/stage.h"

namespace podring::tuned {

// Filters without the taps that only ever see padding, as eight of a 3x3 filter's do on a 1x1 map.
// Their gradient is zero, so it is neither stored nor exchanged: the factor is the rest.
class CroppedFilters final : public FactoredGradient {
 public:
  // Drops such taps from `conv`, if that at least halves weights too large for the cache.
  static bool Crop(ConvShape& conv);

  // `weight` is the place of the whole filters in the state.
  CroppedFilters(ConvShape cropped, Range weight, const StageContext& context);

  // Copies the taps that are left out of the state, into values().
  void Gather(const float* state);
  const float* values() const { return values_.data(); }

  Range weight() const override;
  std::vector<Segment> factors() const override;
  void Expand(const float* update, const GradientConsumer& consumer) override;

 private:
  Range ShareOf(int part) const;

  ConvShape conv_;
  int64_t first_;  // Of the weight.
  int64_t tile_filters_;
  Workers& workers_;
  std::span<float> values_;
  std::span<float> tiles_;  // One for each part. What is cropped stays zero.
};

}  // namespace podring::tuned

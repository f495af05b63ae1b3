#include "executor/engine/ops/conv/cropped_filters.h"

#include <algorithm>
#include <utility>

#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {

bool CroppedFilters::Crop(ConvShape& conv) {
  std::vector<int> used = conv.places;
  std::erase_if(used, [&](int place) { return conv.Uses(place) == 0; });
  const bool pays = conv.groups == 1 && !used.empty() && 2 * std::ssize(used) <= conv.window() &&
                    conv.filters() * conv.window() > kCachedFloats;
  if (pays) conv.places = std::move(used);
  return pays;
}

CroppedFilters::CroppedFilters(ConvShape cropped, Range weight, const StageContext& context)
    : conv_(std::move(cropped)),
      first_(weight.begin),
      // A tile stays in the first-level cache, and starts on the alignment.
      tile_filters_(RoundUp(CeilDiv(2048, conv_.window()), kStateAlignment)),
      workers_(context.workers),
      values_(context.arena.Allocate(conv_.filters() * conv_.taps())),
      tiles_(context.arena.Allocate(workers_.parts() * tile_filters_ * conv_.window())) {}

Range CroppedFilters::ShareOf(int part) const {
  return Range{.end = conv_.filters()}.AlignedPart(part, workers_.parts(), kStateAlignment);
}

void CroppedFilters::Gather(const float* state) {
  const int64_t window = conv_.window();
  const int64_t taps = conv_.taps();
  workers_.Run([&](int part) {
    const Range share = ShareOf(part);
    for (int64_t filter = share.begin; filter < share.end; filter += tile_filters_) {
      const int64_t count = std::min(tile_filters_, share.end - filter);
      for (int64_t tap = 0; tap < taps; ++tap) {
        const float* from = state + first_ + filter * window + conv_.places[tap];
        float* to = &values_[filter * taps + tap];
        for (int64_t i = 0; i < count; ++i) to[i * taps] = from[i * window];
      }
    }
  });
}

Range CroppedFilters::weight() const {
  return {.begin = first_,
          .end = first_ + RoundUp(conv_.filters() * conv_.window(), kStateAlignment)};
}

std::vector<Segment> CroppedFilters::factors() const {
  return {{.range = {.begin = first_, .end = first_ + std::ssize(values_)}}};
}

void CroppedFilters::Expand(const float* update, const GradientConsumer& consumer) {
  const int64_t window = conv_.window();
  const int64_t taps = conv_.taps();
  workers_.Run([&](int part) {
    const Range share = ShareOf(part);
    float* tile = &tiles_[part * tile_filters_ * window];
    for (int64_t filter = share.begin; filter < share.end; filter += tile_filters_) {
      const int64_t count = std::min(tile_filters_, share.end - filter);
      for (int64_t tap = 0; tap < taps; ++tap) {
        const float* from = update + first_ + filter * taps + tap;
        float* to = tile + conv_.places[tap];
        for (int64_t i = 0; i < count; ++i) to[i * window] = from[i * taps];
      }
      const int64_t padded = RoundUp(count * window, kStateAlignment);
      std::fill(tile + count * window, tile + padded, 0.0F);
      const int64_t begin = first_ + filter * window;
      consumer.take({.begin = begin, .end = begin + padded}, tile);
    }
  });
}

}  // namespace podring::tuned

#include "executor/engine/tuned/linear_factors.h"

#include <algorithm>

namespace podring::tuned {
namespace {

// Above this, the repeated multiplications cost more than an exchange through shared memory.
constexpr int64_t kMaxBatch = 64;
// A tile stays in the second-level cache beside the optimizer's streams.
constexpr int64_t kTileFloats = 32 * 1024;

}  // namespace

bool LinearFactors::Pays(const Site& site) {
  const int64_t in = site.inputs.front().shape.size();
  const int64_t out = site.output.shape.size();
  const int64_t batch = int64_t{site.replicas} * site.layout.capacity();
  return batch <= kMaxBatch && in >= site.layout.lanes && 2 * batch * (in + out) <= in * out;
}

LinearFactors::LinearFactors(const Site& site, const kernels::Table& kernels)
    : kernels_(kernels),
      in_(site.inputs.front().shape.size()),
      out_(site.output.shape.size()),
      n_(site.layout.capacity()),
      batch_(site.replicas * n_),
      first_(site.model.Find(site.first_node(), Variable::Role::kWeight)->range.begin),
      // Whole multiples of the alignment, so that each tile starts on it.
      tile_rows_(RoundUp(CeilDiv(kTileFloats, in_), kStateAlignment)),
      workers_(site.workers),
      tiles_(site.arena.Allocate(workers_.parts() * tile_rows_ * in_)) {}

Range LinearFactors::weight() const {
  return {.begin = first_, .end = first_ + RoundUp(out_ * in_, kStateAlignment)};
}

Range LinearFactors::factors() const {
  return {.begin = first_, .end = first_ + RoundUp(batch_ * (in_ + out_), kStateAlignment)};
}

LinearFactors::Place LinearFactors::Claim(const Pass& pass) const {
  float* all_x = pass.update + first_;
  const Place own = {.x = all_x + pass.replica * n_ * in_,
                     .dy = all_x + batch_ * in_ + pass.replica * n_ * out_};
  std::fill(all_x, own.x, 0.0F);
  std::fill(own.x + n_ * in_, own.dy, 0.0F);
  std::fill(own.dy + n_ * out_, pass.update + factors().end, 0.0F);
  return own;
}

void LinearFactors::Expand(const float* update, const GradientConsumer& consumer) {
  const float* x = update + first_;
  const float* dy = x + batch_ * in_;
  workers_.Run([&](int part) {
    const Range share = Range{.end = out_}.AlignedPart(part, workers_.parts(), kStateAlignment);
    float* tile = &tiles_[part * tile_rows_ * in_];
    for (int64_t row = share.begin; row < share.end; row += tile_rows_) {
      const int64_t rows = std::min(tile_rows_, share.end - row);
      const int64_t begin = first_ + row * in_;
      const auto stream = [&](size_t i) {
        return i < consumer.touches.size() ? consumer.touches[i] + begin : tile;
      };
      kernels_.product({.a = dy + row,
                        .a_m_stride = 1,
                        .a_k_stride = out_,
                        .b = x,
                        .c = tile,
                        .m = rows,
                        .k = batch_,
                        .n = in_,
                        .streams = {stream(0), stream(1), stream(2)}});
      const int64_t padded = RoundUp(rows * in_, kStateAlignment);
      std::fill(tile + rows * in_, tile + padded, 0.0F);
      consumer.take({.begin = begin, .end = begin + padded}, tile);
    }
  });
}

}  // namespace podring::tuned

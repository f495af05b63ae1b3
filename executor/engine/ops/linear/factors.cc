#include "executor/engine/ops/linear/factors.h"

#include <algorithm>

#include "executor/engine/ops/sparse_rows.h"
#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

// Above this, the repeated multiplications cost more than an exchange through shared memory.
constexpr int64_t kMaxBatch = 64;
// A tile stays in the second-level cache beside the optimizer's streams.
constexpr int64_t kTileFloats = 16 * 1024;

}  // namespace

bool LinearFactors::Pays(const StageContext& context) {
  const int64_t in = context.inputs.front().shape.size();
  const int64_t out = context.output().shape.size();
  const int64_t batch = int64_t{context.replicas} * context.layout().capacity();
  return batch <= kMaxBatch && in >= context.layout().lanes &&
         batch * (OddLines(in) + out) <= in * out;
}

LinearFactors::LinearFactors(const StageContext& context)
    : kernels_(context.kernels),
      in_(context.inputs.front().shape.size()),
      out_(context.output().shape.size()),
      x_stride_(OddLines(in_)),
      n_(context.layout().capacity()),
      batch_(context.replicas * n_),
      first_(StageVariable(context, "weight").range().begin),
      // Whole multiples of the alignment, so that each tile starts on it.
      tile_rows_(RoundUp(CeilDiv(kTileFloats, in_), kStateAlignment)),
      workers_(context.workers),
      tiles_(context.arena.Allocate(workers_.parts() * tile_rows_ * in_)),
      dy_columns_(context.arena.Allocate(workers_.parts() * tile_rows_ * batch_)),
      lists_(AllocateSparseRows(workers_.parts() * tile_rows_, batch_, context.arena)) {}

Range LinearFactors::weight() const {
  return {.begin = first_, .end = first_ + RoundUp(out_ * in_, kStateAlignment)};
}

Range LinearFactors::X(int replica) const {
  return Range{.begin = first_, .end = first_ + batch_ * x_stride_}.Part(replica, batch_ / n_);
}

Range LinearFactors::Dy(int replica) const {
  const int64_t begin = first_ + batch_ * x_stride_;
  return Range{.begin = begin, .end = begin + batch_ * out_}.Part(replica, batch_ / n_);
}

std::vector<Segment> LinearFactors::factors() const {
  std::vector<Segment> segments;
  segments.reserve(2 * batch_ / n_);
  for (int r = 0; r < batch_ / n_; ++r) segments.push_back({.range = X(r), .source = r});
  for (int r = 0; r < batch_ / n_; ++r) segments.push_back({.range = Dy(r), .source = r});
  return segments;
}

LinearFactors::Place LinearFactors::PlaceOf(const Pass& pass) const {
  return {.x = pass.update + X(pass.replica).begin,
          .x_stride = x_stride_,
          .dy = pass.update + Dy(pass.replica).begin};
}

void LinearFactors::Expand(const float* update, const GradientConsumer& consumer) {
  const float* x = update + first_;
  const float* dy = x + batch_ * x_stride_;
  workers_.Run([&](int part) {
    const Range share = Range{.end = out_}.AlignedPart(part, workers_.parts(), kStateAlignment);
    float* tile = &tiles_[part * tile_rows_ * in_];
    float* dy_columns = &dy_columns_[part * tile_rows_ * batch_];
    kernels::SparseRow* lists = &lists_[part * tile_rows_];
    for (int64_t row = share.begin; row < share.end; row += tile_rows_) {
      const int64_t rows = std::min(tile_rows_, share.end - row);
      const int64_t begin = first_ + row * in_;
      const auto stream = [&](size_t i) {
        return i < consumer.touches.size() ? consumer.touches[i] + begin : tile;
      };
      kernels_.transpose(dy + row, out_, batch_, rows, {.data = dy_columns}, batch_);
      for (int64_t i = 0; i < rows; ++i) {
        kernels_.list_nonzeros(dy_columns + i * batch_, batch_ / kernels_.lanes,
                               static_cast<int32_t>(x_stride_), lists[i]);
      }
      kernels_.sparse_product({.a = lists,
                               .m = rows,
                               .b = x,
                               .rows = 1,
                               .width = in_,
                               .c = {.data = tile},
                               .streams = {stream(0), stream(1), stream(2)}});
      const int64_t padded = RoundUp(rows * in_, kStateAlignment);
      std::fill(tile + rows * in_, tile + padded, 0.0F);
      consumer.take({.begin = begin, .end = begin + padded}, tile);
    }
  });
}

}  // namespace podring::tuned

#pragma once

#include <span>

#include "executor/engine/kernels/kernels.h"
#include "executor/engine/stage.h"

namespace podring::tuned {

// A linear layer's weight gradient as x[batch][in] and dy[batch][out], over all replicas.
//
// With a small batch these are a fraction of their product. Every executor then multiplies for all
// replicas, which costs less than exchanging the product and than taking it through memory.
// The zeros that a ReLU leaves in dy are skipped.
class LinearFactors final : public FactoredGradient {
 public:
  // Decided by sizes alone, never by the transport, because it changes the order of a sum.
  static bool Pays(const StageContext& context);

  explicit LinearFactors(const StageContext& context);

  Range weight() const override;
  std::vector<Segment> factors() const override;
  void Expand(const float* update, const GradientConsumer& consumer) override;

  struct Place {
    float* x;
    int64_t x_stride;
    float* dy;
  };
  // Where the pass's replica leaves its factors.
  Place PlaceOf(const Pass& pass) const;

 private:
  Range X(int replica) const;
  Range Dy(int replica) const;

  const kernels::Table& kernels_;
  int64_t in_;
  int64_t out_;
  int64_t x_stride_;
  int64_t n_;      // A replica's samples.
  int64_t batch_;  // All replicas'.
  int64_t first_;  // Of the weight.
  int64_t tile_rows_;
  Workers& workers_;
  // One of each for each part.
  std::span<float> tiles_;
  std::span<float> dy_columns_;
  std::span<kernels::SparseRow> lists_;
};

}  // namespace podring::tuned

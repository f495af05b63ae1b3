#include "executor/engine/tuned/stages.h"

namespace podring::tuned {
namespace {

// Planes follow each other across blocks, so it counts them as channels of block 0.
class AveragePool final : public TunedStage {
 public:
  AveragePool(const Site& site, const kernels::Table& kernels) : TunedStage(site, kernels) {}

  std::string kernel() const override { return "vector average pool"; }

  void Forward(const Pass& /*pass*/) override {
    Share(planes(), [&](int /*part*/, Range share) {
      kernels_.average_pool(input_.values + Plane(input_, 0, share.begin), share.size(),
                            input_.shape.plane(), output_.values + Plane(output_, 0, share.begin));
    });
  }

  void Backward(const Pass& /*pass*/) override {
    if (input_.gradient == nullptr) return;
    Share(planes(), [&](int /*part*/, Range share) {
      kernels_.average_pool_backward(output_.gradient + Plane(output_, 0, share.begin),
                                     share.size(), input_.shape.plane(),
                                     GradientSink(input_, 0, share.begin));
    });
  }

 private:
  int64_t planes() const { return int64_t{layout_.blocks} * input_.shape.channels; }
};

}  // namespace

std::unique_ptr<Stage> MakeAveragePool(const Site& site, const kernels::Table& kernels) {
  return std::make_unique<AveragePool>(site, kernels);
}

}  // namespace podring::tuned

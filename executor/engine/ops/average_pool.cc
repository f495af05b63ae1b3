#include <optional>

#include "executor/engine/ops/stages.h"

namespace podring::tuned {
namespace {

// Planes follow each other across blocks, so it counts them as channels of block 0.
class AveragePool final : public TunedStage {
 public:
  AveragePool(const StageContext& context, const kernels::Table& kernels)
      : TunedStage(context, kernels) {
    const proto::Node& node = context.model.node(context.first_node());
    if (!node.has_average_pool()) return;
    window_ = PoolingOf(node.average_pool().window(), input_.shape, output_.shape);
    counts_padding_ = node.average_pool().counts_padding();
  }

  std::string kernel() const override { return "vector average pool"; }

  void Forward(const Pass& /*pass*/) override {
    Share(planes(), [&](int /*part*/, Range share) {
      const auto x = [&](int64_t plane) { return input_.values + Plane(input_, 0, plane); };
      const auto y = [&](int64_t plane) { return output_.values + Plane(output_, 0, plane); };
      if (!window_) {
        kernels_.average_planes(x(share.begin), share.size(), input_.shape.plane(), y(share.begin));
        return;
      }
      for (int64_t i = share.begin; i < share.end; ++i) {
        kernels_.average_pool(x(i), *window_, counts_padding_, y(i));
      }
    });
  }

  void Backward(const Pass& /*pass*/) override {
    if (input_.gradient == nullptr) return;
    Share(planes(), [&](int /*part*/, Range share) {
      const auto g = [&](int64_t plane) { return output_.gradient + Plane(output_, 0, plane); };
      if (!window_) {
        kernels_.average_planes_backward(g(share.begin), share.size(), input_.shape.plane(),
                                         GradientSink(input_, 0, share.begin));
        return;
      }
      for (int64_t i = share.begin; i < share.end; ++i) {
        kernels_.average_pool_backward(g(i), *window_, counts_padding_, GradientSink(input_, 0, i));
      }
    });
  }

 private:
  int64_t planes() const { return int64_t{layout_.blocks} * input_.shape.channels; }

  std::optional<kernels::Pooling> window_;  // Or else it is the whole plane.
  bool counts_padding_ = false;
};

}  // namespace

std::unique_ptr<Stage> MakeAveragePool(const StageContext& context, const kernels::Table& kernels) {
  return std::make_unique<AveragePool>(context, kernels);
}

}  // namespace podring::tuned

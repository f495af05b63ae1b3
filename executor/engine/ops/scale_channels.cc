#include "executor/engine/ops/stages.h"

namespace podring::tuned {
namespace {

// Planes follow each other across blocks, so it counts them as channels of block 0.
class ScaleChannels final : public TunedStage {
 public:
  ScaleChannels(const StageContext& context, const kernels::Table& kernels)
      : TunedStage(context, kernels), factors_(context.inputs.back()) {}

  std::string kernel() const override { return "vector scaling"; }

  void Forward(const Pass& /*pass*/) override {
    Share(planes(), [&](int /*part*/, Range share) {
      const int64_t first = Plane(input_, 0, share.begin);
      Scale(input_.values + first, share, {.data = output_.values + first});
    });
  }

  void Backward(const Pass& /*pass*/) override {
    Share(planes(), [&](int /*part*/, Range share) {
      const int64_t first = Plane(input_, 0, share.begin);
      if (factors_.gradient != nullptr) {
        kernels_.dot_planes(output_.gradient + first, input_.values + first, share.size(),
                            input_.shape.plane(), GradientSink(factors_, 0, share.begin));
      }
      if (input_.gradient != nullptr) {
        Scale(output_.gradient + first, share, GradientSink(input_, 0, share.begin));
      }
    });
  }

 private:
  int64_t planes() const { return int64_t{layout_.blocks} * input_.shape.channels; }

  void Scale(const float* x, Range share, kernels::Sink sink) const {
    kernels_.scale_planes(x, factors_.values + Plane(factors_, 0, share.begin), share.size(),
                          input_.shape.plane(), sink);
  }

  Tensor factors_;
};

}  // namespace

std::unique_ptr<Stage> MakeScaleChannels(const StageContext& context,
                                         const kernels::Table& kernels) {
  return std::make_unique<ScaleChannels>(context, kernels);
}

}  // namespace podring::tuned

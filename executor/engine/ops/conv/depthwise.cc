#include "executor/engine/ops/conv/geometry.h"
#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

static_assert(kMaxDepthwiseWindow * kMaxDepthwiseWindow <= kernels::kMaxDepthwiseTaps);

class Depthwise final : public TunedStage {
 public:
  Depthwise(const StageContext& context, ConvShape conv)
      : TunedStage(context),
        shape_(std::move(conv)),
        weight_(context, "weight"),
        bias_(context, "bias"),
        forward_(ForwardCorrelation(shape_, layout_, kernels_)) {
    if (input_.gradient != nullptr) backward_ = BackwardCorrelation(shape_, layout_, kernels_);
  }

  std::string kernel() const override { return "depthwise convolution"; }

  void Forward(const Pass& pass) override {
    Share(shape_.input.channels, [&](int /*part*/, Range channels) {
      const int64_t first = channels.begin;
      const float* bias = bias_.Values(pass);
      kernels_.depthwise({.tiling = forward_.Tiling(),
                          .input = input_.values() + Plane(input_, 0, first),
                          .weights = weight_.Values(pass) + first * shape_.window(),
                          .bias = bias != nullptr ? bias + first : nullptr,
                          .output = {.data = output_.values() + Plane(output_, 0, first)},
                          .channels = channels.size(),
                          .weight_stride = shape_.window()});
    });
  }

  void Backward(const Pass& pass) override {
    BiasGradient(bias_, pass);
    Share(shape_.input.channels, [&](int /*part*/, Range channels) {
      const int64_t first = channels.begin;
      const float* output_gradient = output_.gradient + Plane(output_, 0, first);
      if (weight_.trained()) {
        kernels_.depthwise_gradient({.tiling = forward_.Tiling(),
                                     .input = input_.values() + Plane(input_, 0, first),
                                     .output_gradient = output_gradient,
                                     .channels = channels.size(),
                                     .window = shape_.window(),
                                     .gradient = weight_.Gradient(pass) + first * shape_.window()});
      }
      if (input_.gradient == nullptr) return;
      kernels_.depthwise({.tiling = backward_.Tiling(),
                          .input = output_gradient,
                          .weights = weight_.Values(pass) + first * shape_.window(),
                          .output = GradientSink(input_, 0, first),
                          .channels = channels.size(),
                          .weight_stride = shape_.window()});
    });
  }

 private:
  ConvShape shape_;
  StageVariable weight_;
  StageVariable bias_;
  Correlation forward_;
  Correlation backward_;
};

}  // namespace

std::optional<Match> MatchDepthwise(const CallView& call) {
  const std::optional<ConvShape> conv = ConvShape::Of(call);
  if (!conv || !conv->depthwise) return std::nullopt;
  return Match{.make = Making<Depthwise>(*conv), .heavy = true};
}

}  // namespace podring::tuned

#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

// Planes follow each other across blocks, so it counts them as channels of block 0.
class ScaleChannels final : public TunedStage {
 public:
  explicit ScaleChannels(const StageContext& context)
      : TunedStage(context), factors_(context.inputs.back()) {}

  std::string kernel() const override { return "vector scaling"; }

  void Forward(const Pass& /*pass*/) override {
    Share(planes(), [&](int /*part*/, Range share) {
      const int64_t first = Plane(input_, 0, share.begin);
      Scale(input_.values() + first, share, {.data = output_.values() + first});
    });
  }

  void Backward(const Pass& /*pass*/) override {
    Share(planes(), [&](int /*part*/, Range share) {
      const int64_t first = Plane(input_, 0, share.begin);
      if (factors_.gradient != nullptr) {
        kernels_.dot_planes(output_.gradient + first, input_.values() + first, share.size(),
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
    kernels_.scale_planes(x, factors_.values() + Plane(factors_, 0, share.begin), share.size(),
                          input_.shape.plane(), sink);
  }

  Tensor factors_;
};

}  // namespace

std::optional<Match> MatchScaleChannels(const CallView& call) {
  const CallView::Dims& output = call.output();
  if (!call.Is({"mul"}) || output.size() != 3) return std::nullopt;
  const CallView::Dims factors = {output[0], 1, 1};
  const std::optional<CallView::Dims> other = call.BatchDims(call.Arg("other"));
  Match match = {.make = Making<ScaleChannels>(),
                 .inputs = {call.input_id(), call.Arg("other").value()}};
  if (call.input() == output && other == factors) return match;
  std::swap(match.inputs[0], match.inputs[1]);
  return call.input() == factors && other == output ? std::optional(match) : std::nullopt;
}

}  // namespace podring::tuned

#include <optional>

#include "executor/engine/ops/linear/factors.h"
#include "executor/engine/ops/linear/gradient.h"
#include "executor/engine/ops/linear/matmul.h"
#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

// Weights that stay in the cache are multiplied with the lanes as they are. For larger ones the
// activations are rearranged, never the weights, so that oneDNN gets plain products:
//   y[out][n] = w[out][in] * x[in][n]
//   dx[n][in] = dy[n][out] * w[out][in]
class Linear final : public TunedStage {
 public:
  Linear(const StageContext& context, bool feeds_relu)
      : TunedStage(context),
        in_(input_.shape.size()),
        out_(output_.shape.size()),
        n_(layout_.capacity()),
        weight_(context, "weight"),
        bias_(context, "bias") {
    // Forward reads the weights along their rows, so it can take more of them than backward.
    if (in_ * out_ > 16 * kCachedFloats) {
      forward_.emplace(Matmul::Dims{.m = out_, .k = in_, .n = n_}, context.arena, workers_);
    }
    if (output_.gradient == nullptr) return;
    if (weight_.trained() && !context.tiled && LinearFactors::Pays(context)) {
      factors_.emplace(context);
    } else if (weight_.trained()) {
      weight_gradient_ = LinearGradient::For(context, feeds_relu);
    }
    if (in_ * out_ > kCachedFloats && input_.gradient != nullptr) {
      input_gradient_.emplace(Matmul::Dims{.m = n_, .k = out_, .n = in_}, context.arena, workers_);
    }
  }

  std::string kernel() const override {
    const std::string product = forward_ || input_gradient_ ? "oneDNN matmul" : "vector matmul";
    if (factors_) return product + ", factored gradient";
    return weight_gradient_ && weight_gradient_->sparse() ? product + ", sparse gradient" : product;
  }
  int64_t scratch_floats() const override {
    return std::max((in_ + out_) * n_, weight_gradient_ ? weight_gradient_->scratch_floats() : 0);
  }
  FactoredGradient* factored_gradient() override { return factors_ ? &*factors_ : nullptr; }

  void Forward(const Pass& pass) override {
    if (!forward_) {
      Multiply(weight_.Values(pass), {.row = in_, .column = 1}, bias_.Values(pass), input_.values(),
               in_, {.data = output_.values()}, out_);
      return;
    }
    float* x = pass.scratch;
    float* y = x + in_ * n_;
    forward_->Run(weight_.Values(pass), FeatureMajor(input_.values(), in_, x), y);
    for (int64_t block = 0; block < layout_.blocks; ++block) {
      kernels_.restride(y + block * layout_.lanes, n_, out_, bias_.Values(pass),
                        output_.values() + Plane(output_, block), layout_.lanes);
    }
  }

  void Backward(const Pass& pass) override {
    const float* dy_by_sample = nullptr;
    if (factors_) {
      const LinearFactors::Place place = factors_->PlaceOf(pass);
      SampleMajor(input_.values(), in_, place.x, place.x_stride);
      dy_by_sample = SampleMajor(output_.gradient, out_, place.dy, out_);
    } else if (weight_gradient_) {
      weight_gradient_->Run(weight_.Gradient(pass), pass.scratch);
    }
    BiasGradient(bias_, pass);
    if (input_.gradient == nullptr) return;
    if (!input_gradient_) {
      Multiply(weight_.Values(pass), {.row = 1, .column = in_}, nullptr, output_.gradient, out_,
               GradientSink(input_, 0), in_);
      return;
    }

    float* dx = pass.scratch;
    if (dy_by_sample == nullptr) {
      dy_by_sample = SampleMajor(output_.gradient, out_, dx + in_ * n_, out_);
    }
    input_gradient_->Run(dy_by_sample, weight_.Values(pass), dx);
    for (int block = 0; block < layout_.blocks; ++block) {
      kernels_.transpose(dx + Plane(input_, block), in_, layout_.lanes, in_,
                         GradientSink(input_, block), layout_.lanes);
    }
  }

 private:
  // From a batch of `read` features to one of `written`.
  void Multiply(const float* weights, kernels::Strides strides, const float* bias,
                const float* values, int64_t read, kernels::Sink sink, int64_t written) const {
    const int64_t lanes = layout_.lanes;
    Share(written, [&](int /*part*/, Range rows) {
      kernels_.product(
          {.a = weights + rows.begin * strides.row,
           .a_strides = strides,
           .b = values,
           .b_strides = {.row = lanes, .column = read * lanes},
           .bias = bias != nullptr ? bias + rows.begin : nullptr,
           .c = {.data = sink.data + rows.begin * lanes, .accumulate = sink.accumulate},
           .c_strides = {.row = lanes, .column = written * lanes},
           .m = rows.size(),
           .k = read,
           .n = layout_.blocks});
    });
  }

  int64_t in_;
  int64_t out_;
  int64_t n_;
  StageVariable weight_;
  StageVariable bias_;
  std::optional<Matmul> forward_;
  std::optional<Matmul> input_gradient_;
  std::optional<LinearFactors> factors_;  // Or else:
  std::unique_ptr<LinearGradient> weight_gradient_;
};

}  // namespace

std::optional<Match> MatchLinear(const CallView& call) {
  if (!IsLinearLayer(call)) return std::nullopt;
  const std::optional<CallView> reader = call.OnlyReader();
  return Match{.make = Making<Linear>(reader && reader->Is({"relu"})), .heavy = true};
}

}  // namespace podring::tuned

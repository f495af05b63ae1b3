#include <optional>

#include "executor/engine/tuned/linear_factors.h"
#include "executor/engine/tuned/matmul.h"
#include "executor/engine/tuned/stages.h"

namespace podring::tuned {
namespace {

// The activations are rearranged, never the larger weights, so that all three products are plain:
//   y[out][n] = w[out][in] * x[in][n]
//   dw[out][in] = dy[out][n] * x[n][in]
//   dx[n][in] = dy[n][out] * w[out][in]
class Linear final : public TunedStage {
 public:
  Linear(const Site& site, const kernels::Table& kernels)
      : TunedStage(site, kernels),
        in_(input_.shape.size()),
        out_(output_.shape.size()),
        n_(layout_.capacity()),
        weight_(site, Variable::Role::kWeight),
        bias_(site, Variable::Role::kBias),
        forward_({.m = out_, .k = in_, .n = n_}, site.arena, workers_) {
    if (output_.gradient == nullptr) return;
    if (weight_.trained() && LinearFactors::Pays(site)) {
      factors_.emplace(site, kernels);
    } else if (weight_.trained()) {
      weight_gradient_.emplace(Matmul::Dims{.m = out_, .k = n_, .n = in_}, site.arena, workers_);
    }
    if (input_.gradient != nullptr) {
      input_gradient_.emplace(Matmul::Dims{.m = n_, .k = out_, .n = in_}, site.arena, workers_);
    }
  }

  std::string kernel() const override {
    return factors_ ? "oneDNN matmul, factored gradient" : "oneDNN matmul";
  }
  int64_t scratch_floats() const override { return (in_ + out_) * n_; }
  FactoredGradient* factored_gradient() override { return factors_ ? &*factors_ : nullptr; }

  void Forward(const Pass& pass) override {
    float* x = pass.scratch;
    float* y = x + in_ * n_;
    forward_.Run(weight_.Values(pass), FeatureMajor(input_.values, in_, x), y);
    for (int64_t block = 0; block < layout_.blocks; ++block) {
      kernels_.restride(y + block * layout_.lanes, n_, out_, bias_.Values(pass),
                        output_.values + Plane(output_, block), layout_.lanes);
    }
  }

  void Backward(const Pass& pass) override {
    float* x = pass.scratch;
    float* dy = x + in_ * n_;
    const float* dy_by_sample = nullptr;
    if (factors_) {
      const LinearFactors::Place place = factors_->PlaceOf(pass);
      SampleMajor(input_.values, in_, place.x, place.x_stride);
      dy_by_sample = SampleMajor(output_.gradient, out_, place.dy, out_);
    } else if (weight_gradient_) {
      weight_gradient_->Run(FeatureMajor(output_.gradient, out_, dy),
                            SampleMajor(input_.values, in_, x, in_), weight_.Gradient(pass));
    }
    BiasGradient(bias_, pass);
    if (!input_gradient_) return;

    float* dx = x;
    if (dy_by_sample == nullptr) dy_by_sample = SampleMajor(output_.gradient, out_, dy, out_);
    input_gradient_->Run(dy_by_sample, weight_.Values(pass), dx);
    for (int block = 0; block < layout_.blocks; ++block) {
      kernels_.transpose(dx + Plane(input_, block), in_, layout_.lanes, in_,
                         GradientSink(input_, block), layout_.lanes);
    }
  }

 private:
  // Returns `values` as [feature][n], which a single block already is.
  const float* FeatureMajor(const float* values, int64_t features, float* buffer) const {
    if (layout_.blocks == 1) return values;
    for (int64_t first = 0; first < n_; first += layout_.lanes) {
      kernels_.restride(values + first * features, layout_.lanes, features, nullptr, buffer + first,
                        n_);
    }
    return buffer;
  }

  // Returns `values` as [n][feature], with `stride` between samples.
  const float* SampleMajor(const float* values, int64_t features, float* buffer,
                           int64_t stride) const {
    for (int64_t first = 0; first < n_; first += layout_.lanes) {
      kernels_.transpose(values + first * features, layout_.lanes, features, layout_.lanes,
                         {.data = buffer + first * stride}, stride);
    }
    return buffer;
  }

  int64_t in_;
  int64_t out_;
  int64_t n_;
  NodeVariable weight_;
  NodeVariable bias_;
  Matmul forward_;
  std::optional<LinearFactors> factors_;  // Or else:
  std::optional<Matmul> weight_gradient_;
  std::optional<Matmul> input_gradient_;
};

}  // namespace

std::unique_ptr<Stage> MakeLinear(const Site& site, const kernels::Table& kernels) {
  return std::make_unique<Linear>(site, kernels);
}

}  // namespace podring::tuned

#include <algorithm>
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
        weight_(site.model.Find(site.first_node(), Variable::Role::kWeight)->range),
        bias_(site.model.Find(site.first_node(), Variable::Role::kBias)),
        forward_({.m = out_, .k = in_, .n = n_}, site.arena, workers_) {
    if (LinearFactors::Pays(site)) {
      factors_.emplace(site, kernels);
    } else {
      weight_gradient_.emplace(Matmul::Dims{.m = out_, .k = n_, .n = in_}, site.arena, workers_);
    }
    if (input_.gradient != nullptr) {
      input_gradient_.emplace(Matmul::Dims{.m = n_, .k = out_, .n = in_}, site.arena, workers_);
    }
  }

  int64_t scratch_floats() const override { return (in_ + out_) * n_; }
  FactoredGradient* factored_gradient() override { return factors_ ? &*factors_ : nullptr; }

  void Forward(const Pass& pass) override {
    float* x = pass.scratch;
    float* y = x + in_ * n_;
    forward_.Run(pass.state + weight_.begin, FeatureMajor(input_.values, in_, x), y);
    const float* bias = bias_ != nullptr ? pass.state + bias_->range.begin : nullptr;
    for (int64_t block = 0; block < layout_.blocks; ++block) {
      kernels_.restride(y + block * layout_.lanes, n_, out_, bias,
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
    } else {
      weight_gradient_->Run(FeatureMajor(output_.gradient, out_, dy),
                            SampleMajor(input_.values, in_, x, in_), pass.update + weight_.begin);
    }
    if (bias_ != nullptr) {
      float* bias_gradient = pass.update + bias_->range.begin;
      std::fill_n(bias_gradient, out_, 0.0F);
      for (int block = 0; block < layout_.blocks; ++block) {
        kernels_.add_lane_sums(output_.gradient + Plane(output_, block), out_, bias_gradient);
      }
    }
    if (!input_gradient_) return;

    float* dx = x;
    if (dy_by_sample == nullptr) dy_by_sample = SampleMajor(output_.gradient, out_, dy, out_);
    input_gradient_->Run(dy_by_sample, pass.state + weight_.begin, dx);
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
  Range weight_;
  const Variable* bias_;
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

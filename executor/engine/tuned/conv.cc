#include <algorithm>
#include <optional>

#include "executor/engine/tuned/conv_geometry.h"
#include "executor/engine/tuned/stages.h"
#include "executor/engine/tuned/winograd.h"

namespace podring::tuned {
namespace {

// Cores share out results and never a sum, so their number does not show in the bits.
class Conv final : public TunedStage {
 public:
  Conv(const Site& site, const kernels::Table& kernels, ConvGradients gradients)
      : TunedStage(site, kernels),
        shape_(ConvShape::Of(site.model, site.first_node())),
        gradients_(gradients),
        weight_(site.model.Find(site.first_node(), Variable::Role::kWeight)->range),
        bias_(site.model.Find(site.first_node(), Variable::Role::kBias)),
        bands_(WeightGradientBands(shape_, kernels)) {
    if (Winograd::Pays(shape_)) {
      winograd_.emplace(shape_, site, kernels);
      return;
    }
    forward_ = ForwardCorrelation(shape_, kernels);
    if (input_.gradient != nullptr) backward_ = BackwardCorrelation(shape_, kernels);
  }

  int64_t scratch_floats() const override {
    return std::max(workers_.parts() * band_floats(), winograd_ ? winograd_->scratch_floats() : 0);
  }

  void Forward(const Pass& pass) override {
    const float* weights = pass.state + weight_.begin;
    const float* bias = bias_ != nullptr ? pass.state + bias_->range.begin : nullptr;
    if (winograd_) {
      winograd_->Forward(weights, bias, input_.values, output_.values, pass.scratch);
      return;
    }
    Correlate(forward_, input_, output_,
              {.input = input_.values,
               .weights = weights,
               .bias = bias,
               .output = {.data = output_.values}});
  }

  void Backward(const Pass& pass) override {
    if (gradients_ == ConvGradients::kAll) {
      Share(shape_.output.channels, [&](int part, Range channels) {
        WeightGradient(pass, channels, pass.scratch + part * band_floats());
      });
    }
    if (input_.gradient == nullptr) return;
    if (winograd_) {
      winograd_->Backward(output_.gradient, GradientSink(input_, 0), pass.scratch);
      return;
    }
    Correlate(backward_, output_, input_,
              {.input = output_.gradient,
               .weights = pass.state + weight_.begin,
               .output = GradientSink(input_, 0)});
  }

 private:
  int64_t band_floats() const { return shape_.input.channels * bands_.channel_stride; }

  // `data` holds the pointers for block 0; the rest is filled in from the table.
  void Correlate(const Correlation& table, const Tensor& read, const Tensor& written,
                 const kernels::CorrelateArgs& data) const {
    const int64_t tiles = std::ssize(table.tiles);
    Share(layout_.blocks * tiles, [&](int /*part*/, Range share) {
      for (int64_t block = share.begin / tiles; block * tiles < share.end; ++block) {
        const int64_t first = std::max<int64_t>(share.begin - block * tiles, 0);
        kernels::CorrelateArgs args = data;
        args.tiles = &table.tiles[first];
        args.num_tiles = std::min(share.end - block * tiles, tiles) - first;
        args.taps = table.taps.data();
        args.positions = table.positions.data();
        args.input += Plane(read, block);
        args.output.data += Plane(written, block);
        args.channels = written.shape.channels;
        args.weight_stride = table.weight_stride;
        args.output_stride = Plane(written, 0, 1);
        kernels_.correlate(args);
      }
    });
  }

  void WeightGradient(const Pass& pass, Range channels, float* band) const {
    const int64_t taps = std::ssize(bands_.taps);
    float* gradient = pass.update + weight_.begin + channels.begin * taps;
    float* bias_gradient = bias_ != nullptr ? pass.update + bias_->range.begin : nullptr;
    std::fill_n(gradient, channels.size() * taps, 0.0F);
    if (bias_ != nullptr) std::fill_n(bias_gradient + channels.begin, channels.size(), 0.0F);

    for (int block = 0; block < layout_.blocks; ++block) {
      for (int64_t top = 0; top < shape_.output.height; top += bands_.rows) {
        const int64_t rows = std::min<int64_t>(bands_.rows, shape_.output.height - top);
        const int64_t positions = rows * shape_.output.width;
        const auto output_gradient = [&](int64_t channel) {
          return output_.gradient + Plane(output_, block, channel) +
                 top * shape_.output.width * layout_.lanes;
        };
        kernels_.pad({.input = input_.values + Plane(input_, block),
                      .channels = shape_.input.channels,
                      .height = shape_.input.height,
                      .width = shape_.input.width,
                      .padding = shape_.padding,
                      .first_row = top * shape_.stride - shape_.padding,
                      .rows = (rows - 1) * shape_.stride + shape_.size,
                      .output = band,
                      .output_stride = bands_.channel_stride});
        kernels_.weight_gradient({.input = band,
                                  .taps = bands_.taps.data(),
                                  .num_taps = taps,
                                  .positions = bands_.positions.data(),
                                  .num_positions = positions,
                                  .output_gradient = output_gradient(channels.begin),
                                  .channels = channels.size(),
                                  .output_stride = Plane(output_, 0, 1),
                                  .gradient = gradient});
        if (bias_ == nullptr) continue;
        for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
          bias_gradient[channel] +=
              kernels_.sum(output_gradient(channel), positions, layout_.lanes);
        }
      }
    }
  }

  ConvShape shape_;
  ConvGradients gradients_;
  Range weight_;
  const Variable* bias_;
  Bands bands_;
  std::optional<Winograd> winograd_;  // Or else:
  Correlation forward_;
  Correlation backward_;
};

}  // namespace

std::unique_ptr<Stage> MakeConv(const Site& site, const kernels::Table& kernels,
                                ConvGradients gradients) {
  return std::make_unique<Conv>(site, kernels, gradients);
}

}  // namespace podring::tuned

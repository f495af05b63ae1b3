#include "executor/engine/ops/conv/conv.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "executor/engine/ops/conv/cropped_filters.h"
#include "executor/engine/ops/conv/geometry.h"
#include "executor/engine/ops/conv/gradient.h"
#include "executor/engine/ops/conv/winograd.h"
#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

class CorrelatingStage : public TunedStage {
 public:
  int64_t scratch_floats() const override {
    return weight_gradient_ ? weight_gradient_->scratch_floats() : 0;
  }

 protected:
  explicit CorrelatingStage(const StageContext& context)
      : TunedStage(context), weight_(context, "weight"), bias_(context, "bias") {}

  // Cores share out the tiles of each run of written channels, and never a sum.
  void Correlate(const Correlation& table, const float* values, const float* weights,
                 const float* bias, kernels::Sink sink) const {
    const Correlation::Side& read = table.read;
    const Correlation::Side& written = table.written;
    const int64_t tiles = std::ssize(table.tiles);
    const int64_t runs = CeilDiv(written.channels, written.run);
    Share(table.groups * runs * tiles, [&](int /*part*/, Range share) {
      for (int64_t from = 0; from < read.channels; from += read.run) {
        for (int64_t run = share.begin / tiles; run * tiles < share.end; ++run) {
          const int64_t group = run / runs;
          const int64_t to = run % runs * written.run;
          const int64_t channel = group * written.channels + to;
          kernels_.correlate(
              {.tiling = table.Tiling({.begin = std::max<int64_t>(share.begin - run * tiles, 0),
                                       .end = std::min(share.end - run * tiles, tiles)}),
               .input = values + (group * read.channels + from) * read.stride,
               .weights = weights + group * table.group_weights + from * read.weight_stride +
                          to * written.weight_stride,
               .bias = bias != nullptr && from == 0 ? bias + channel : nullptr,
               .output = {.data = sink.data + channel * written.stride,
                          .accumulate = sink.accumulate || from > 0},
               .channels = std::min(written.run, written.channels - to),
               .input_channels = std::min(read.run, read.channels - from),
               .weight_stride = written.weight_stride});
        }
      }
    });
  }

  StageVariable weight_;
  StageVariable bias_;
  Correlation forward_;
  Correlation backward_;
  std::unique_ptr<ConvGradient> weight_gradient_;
};

class DirectConv final : public CorrelatingStage {
 public:
  DirectConv(ConvShape conv, const StageContext& context, ConvGradients gradients)
      : CorrelatingStage(context), gradients_(gradients) {
    if (CroppedFilters::Crop(conv)) cropped_.emplace(conv, weight_.range(), context);
    forward_ = ForwardCorrelation(conv, layout_, kernels_);
    if (input_.gradient != nullptr) backward_ = BackwardCorrelation(conv, layout_, kernels_);
    if (gradients == ConvGradients::kAll && weight_.trained() && output_.gradient != nullptr) {
      weight_gradient_ = ConvGradient::For(conv, context);
    }
  }

  std::string kernel() const override {
    return cropped_ ? "direct convolution, cropped filters" : "direct convolution";
  }
  FactoredGradient* factored_gradient() override {
    return cropped_ && weight_gradient_ ? &*cropped_ : nullptr;
  }

  void Forward(const Pass& pass) override {
    if (cropped_) cropped_->Gather(pass.state);
    Correlate(forward_, input_.values(), Weights(pass), bias_.Values(pass),
              {.data = output_.values()});
  }

  void Backward(const Pass& pass) override {
    if (gradients_ == ConvGradients::kAll) BiasGradient(bias_, pass);
    if (weight_gradient_) weight_gradient_->Run(weight_.Gradient(pass), pass.scratch);
    if (input_.gradient == nullptr) return;
    Correlate(backward_, output_.gradient, Weights(pass), nullptr, GradientSink(input_, 0));
  }

 private:
  const float* Weights(const Pass& pass) const {
    return cropped_ ? cropped_->values() : weight_.Values(pass);
  }

  ConvGradients gradients_;
  std::optional<CroppedFilters> cropped_;
};

// A convolution with its two directions exchanged.
class TransposedConv final : public CorrelatingStage {
 public:
  TransposedConv(const StageContext& context, const ConvShape& conv) : CorrelatingStage(context) {
    forward_ = BackwardCorrelation(conv, layout_, kernels_);
    if (input_.gradient != nullptr) backward_ = ForwardCorrelation(conv, layout_, kernels_);
    if (!weight_.trained() || output_.gradient == nullptr) return;
    StageContext adjoint = context;
    std::swap(adjoint.inputs, adjoint.outputs);
    adjoint.inputs[0].data = output_.gradient;
    adjoint.outputs[0].gradient = input_.values();
    weight_gradient_ = ConvGradient::For(conv, adjoint);
  }

  std::string kernel() const override { return "direct transposed convolution"; }

  void Forward(const Pass& pass) override {
    Correlate(forward_, input_.values(), weight_.Values(pass), bias_.Values(pass),
              {.data = output_.values()});
  }

  void Backward(const Pass& pass) override {
    BiasGradient(bias_, pass);
    if (weight_gradient_) weight_gradient_->Run(weight_.Gradient(pass), pass.scratch);
    if (input_.gradient == nullptr) return;
    Correlate(backward_, output_.gradient, weight_.Values(pass), nullptr, GradientSink(input_, 0));
  }
};

}  // namespace

std::unique_ptr<Stage> MakeConv(const StageContext& context, const ConvShape& conv,
                                ConvGradients gradients) {
  if (const std::optional<int> side = BestWinogradTile(conv, context.layout())) {
    return MakeWinograd(conv, *side, context, gradients);
  }
  return std::make_unique<DirectConv>(conv, context, gradients);
}

std::optional<Match> MatchConv(const CallView& call) {
  const std::optional<ConvShape> conv = ConvShape::Of(call);
  if (!conv) return std::nullopt;
  if (conv->transposed) return Match{.make = Making<TransposedConv>(*conv), .heavy = true};
  const auto make = [conv = *conv](const StageContext& context) {
    return MakeConv(context, conv, ConvGradients::kAll);
  };
  return Match{.make = make, .heavy = true};
}

}  // namespace podring::tuned

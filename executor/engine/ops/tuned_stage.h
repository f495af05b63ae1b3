// What tuned stages have in common.
#pragma once

#include "executor/engine/kernels/kernels.h"
#include "executor/engine/ops/op.h"

namespace podring::tuned {

// What an operand may take of the second-level cache, beside the others.
inline constexpr int64_t kCachedFloats = 32 * 1024;

// A variable of a stage's first call, by its argument's name. Its pointers are null where it has
// nothing to point to.
class StageVariable {
 public:
  StageVariable(const StageContext& context, std::string_view name)
      : variable_(context.model.Find(
            ArgumentOf(context.model.call(context.calls.front()), name).variable())) {}

  bool present() const { return variable_ != nullptr; }

  bool trained() const { return variable_ != nullptr && variable_->trained(); }
  Range range() const { return variable_->range; }
  // Whether a later stage has begun its gradient.
  bool begun(const StageContext& context) const { return context.begun.contains(variable_); }

  const float* Values(const Pass& pass) const {
    return variable_ != nullptr ? pass.state + range().begin : nullptr;
  }
  float* Gradient(const Pass& pass) const {
    return trained() ? pass.update + range().begin : nullptr;
  }
  float* NextValues(const Pass& pass) const {
    return variable_->kind == proto::Variable::BUFFER ? pass.update + range().begin : nullptr;
  }

 private:
  const Variable* variable_;
};

// Whether the call is nn.Linear on flat samples.
inline bool IsLinearLayer(const CallView& call) {
  return call.Is({"linear"}) && call.input().size() == 1 && call.output().size() == 1 &&
         call.HasWeights({call.output()[0], call.input()[0]});
}

inline kernels::Pooling PoolingOf(Window window, const Shape& input, const Shape& output) {
  return {.height = input.height,
          .width = input.width,
          .out_height = output.height,
          .out_width = output.width,
          .size = window.size,
          .stride = window.stride,
          .padding = window.padding};
}

// Rounds up to an odd number of cache lines, so that rows this far apart do not compete for a few
// sets of the cache.
constexpr int64_t OddLines(int64_t floats) {
  return RoundUp(floats, kStateAlignment) | kStateAlignment;
}

// What every tuned stage, and each part of one, keeps of its StageContext.
class StageView {
 protected:
  explicit StageView(const StageContext& context)
      : kernels_(context.kernels),
        workers_(context.workers),
        layout_(context.layout()),
        input_(context.inputs.front()),
        output_(context.output()) {}

  // The offset of a plane within a tensor's values or gradient.
  int64_t Plane(const Tensor& tensor, int64_t block, int64_t channel = 0) const {
    return (block * tensor.shape.channels + channel) * tensor.shape.plane() * layout_.lanes;
  }

  // Null if the tensor has no gradient.
  kernels::Sink GradientSink(const Tensor& tensor, int64_t block, int64_t channel = 0) const {
    if (tensor.gradient == nullptr) return {};
    return {.data = tensor.gradient + Plane(tensor, block, channel),
            .accumulate = tensor.accumulate};
  }

  // Returns a batch of `features` as [feature][sample], which a single block already is.
  const float* FeatureMajor(const float* values, int64_t features, float* buffer) const {
    if (layout_.blocks == 1) return values;
    for (int64_t first = 0; first < layout_.capacity(); first += layout_.lanes) {
      kernels_.restride(values + first * features, layout_.lanes, features, nullptr, buffer + first,
                        layout_.capacity());
    }
    return buffer;
  }

  // Returns it as [sample][feature], with `stride` between samples.
  const float* SampleMajor(const float* values, int64_t features, float* buffer,
                           int64_t stride) const {
    for (int64_t first = 0; first < layout_.capacity(); first += layout_.lanes) {
      kernels_.transpose(values + first * features, layout_.lanes, features, layout_.lanes,
                         {.data = buffer + first * stride}, stride);
    }
    return buffer;
  }

  // Calls work(part, share) for the non-empty shares of [0, count), in parallel.
  template <typename F>
  void Share(int64_t count, const F& work) const {
    workers_.Run([&](int part) {
      const Range share = Range{.end = count}.Part(part, workers_.parts());
      if (!share.empty()) work(part, share);
    });
  }

  const kernels::Table& kernels_;
  Workers& workers_;
  Layout layout_;
  Tensor input_;
  Tensor output_;
};

class TunedStage : public Stage, protected StageView {
 protected:
  explicit TunedStage(const StageContext& context) : StageView(context) {}

  kernels::Channel ChannelOf(const Tensor& tensor, const Pass& pass) const {
    return {.length = tensor.shape.plane(),
            .blocks = layout_.blocks,
            .stride = Plane(tensor, 1),
            .samples = pass.samples};
  }

  // Writes the gradient of a bias that is added to each channel of the output, if it is trained.
  void BiasGradient(const StageVariable& bias, const Pass& pass) const {
    float* gradient = bias.Gradient(pass);
    if (gradient == nullptr) return;
    if (output_.shape.plane() == 1) {
      for (int block = 0; block < layout_.blocks; ++block) {
        kernels_.sum_lanes(output_.gradient + Plane(output_, block), output_.shape.channels,
                           {.data = gradient, .accumulate = block > 0});
      }
      return;
    }
    Share(output_.shape.channels, [&](int /*part*/, Range channels) {
      for (int64_t c = channels.begin; c < channels.end; ++c) {
        gradient[c] =
            kernels_.sum(ChannelOf(output_, pass), output_.gradient + Plane(output_, 0, c));
      }
    });
  }
};

}  // namespace podring::tuned

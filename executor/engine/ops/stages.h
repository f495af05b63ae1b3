// The parts of the tuned backend. Each has a source file of its own.
#pragma once

#include <memory>

#include "executor/engine/kernels/kernels.h"
#include "executor/engine/stage.h"

namespace podring::tuned {

// What an operand may take of the second-level cache, beside the others.
inline constexpr int64_t kCachedFloats = 32 * 1024;

enum class ConvGradients : uint8_t { kAll, kInputOnly };
std::unique_ptr<Stage> MakeConv(const StageContext& context, const kernels::Table& kernels,
                                ConvGradients gradients);
std::unique_ptr<Stage> MakeTransposedConv(const StageContext& context,
                                          const kernels::Table& kernels);
std::unique_ptr<Stage> MakeGroupNorm(const StageContext& context, const kernels::Table& kernels);
std::unique_ptr<Stage> MakeConcat(const StageContext& context, const kernels::Table& kernels);
std::unique_ptr<Stage> MakeDepthwise(const StageContext& context, const kernels::Table& kernels);
std::unique_ptr<Stage> MakeLinear(const StageContext& context, const kernels::Table& kernels);
std::unique_ptr<Stage> MakeAveragePool(const StageContext& context, const kernels::Table& kernels);
std::unique_ptr<Stage> MakeDropout(const StageContext& context, const kernels::Table& kernels);
std::unique_ptr<Stage> MakeScaleChannels(const StageContext& context,
                                         const kernels::Table& kernels);

// A chain is batch norm, add, an activation and max pool, in this order and each optional. Only
// batch norm and ReLU go with the pool. Returns the longest that starts at `first`, perhaps empty.
Range LongestChain(const Model& model, int first);
// Also computes a reshape, which is a chain that does nothing.
std::unique_ptr<Stage> MakeChain(const StageContext& context, const kernels::Table& kernels);

// The convolution at `first` with the pooling after it, if they gain by being one stage; or
// nothing.
Range PooledConvAt(const Model& model, int first, int lanes);
std::unique_ptr<Stage> MakePooledConv(const StageContext& context, const kernels::Table& kernels);

// Whether the node is a convolution or linear layer that is large enough to gain from bf16.
bool Bf16Pays(const Model& model, int node, Layout layout);
std::unique_ptr<Stage> MakeBf16Product(const StageContext& context, const kernels::Table& kernels);

// A variable of a stage's first node. Its pointers are null where it has nothing to point to.
class NodeVariable {
 public:
  NodeVariable(const StageContext& context, Variable::Role role)
      : variable_(context.model.Find(context.first_node(), role)) {}

  bool trained() const { return variable_ != nullptr && variable_->trained(); }
  Range range() const { return variable_->range; }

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

inline kernels::Pooling PoolingOf(const proto::Window& window, const Shape& input,
                                  const Shape& output) {
  return {.height = input.height,
          .width = input.width,
          .out_height = output.height,
          .out_width = output.width,
          .size = window.size(),
          .stride = window.stride(),
          .padding = window.padding()};
}

// Rounds up to an odd number of cache lines, so that rows this far apart do not compete for a few
// sets of the cache.
constexpr int64_t OddLines(int64_t floats) {
  return RoundUp(floats, kStateAlignment) | kStateAlignment;
}

// What every tuned stage, and each part of one, keeps of its StageContext.
class StageView {
 protected:
  StageView(const StageContext& context, const kernels::Table& kernels)
      : kernels_(kernels),
        workers_(context.workers),
        layout_(context.layout),
        input_(context.inputs.front()),
        output_(context.output) {}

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
  TunedStage(const StageContext& context, const kernels::Table& kernels)
      : StageView(context, kernels) {}

  kernels::Channel ChannelOf(const Tensor& tensor, const Pass& pass) const {
    return {.length = tensor.shape.plane(),
            .blocks = layout_.blocks,
            .stride = Plane(tensor, 1),
            .samples = pass.samples()};
  }

  // Writes the gradient of a bias that is added to each channel of the output, if it is trained.
  void BiasGradient(const NodeVariable& bias, const Pass& pass) const {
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

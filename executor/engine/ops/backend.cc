#include "executor/engine/ops/backend.h"

#include <algorithm>

#include "executor/engine/kernels/dispatch.h"
#include "executor/engine/ops/stages.h"

namespace podring {
namespace {

class TunedBackend final : public Backend {
 public:
  explicit TunedBackend(const BackendOptions& options)
      : kernels_(ChooseKernels(options.isa, options.capacity)),
        layout_{.lanes = kernels_.lanes,
                .blocks = static_cast<int>(CeilDiv(options.capacity, kernels_.lanes))},
        bf16_(options.precision == proto::TrainingSpec::BF16) {}

  Layout layout() const override { return layout_; }

  void Pack(std::span<const float> samples, const Tensor& tensor) const override {
    const int64_t size = tensor.shape.size();
    const int64_t block_floats = size * layout_.lanes;
    for (int block = 0; block < layout_.blocks; ++block) {
      const int valid = layout_.Valid(block, static_cast<int>(std::ssize(samples) / size));
      float* target = tensor.values + block * block_floats;
      if (valid < layout_.lanes) std::fill_n(target, block_floats, 0.0F);
      if (valid == 0) continue;
      kernels_.transpose(&samples[block * block_floats], size, valid, size, {.data = target},
                         layout_.lanes);
    }
  }

  Range Fuse(const Model& model, int first) const override {
    if (InBf16(model, first)) return {.begin = first, .end = first + 1};
    const Range fused = model.node(first).has_conv()
                            ? tuned::PooledConvAt(model, first, layout_.lanes)
                            : tuned::LongestChain(model, first);
    return fused.empty() ? Range{.begin = first, .end = first + 1} : fused;
  }

  std::unique_ptr<Stage> MakeStage(const StageContext& context) const override {
    const proto::Node& node = context.model.node(context.first_node());
    if (InBf16(context.model, context.first_node()))
      return tuned::MakeBf16Product(context, kernels_);
    if (node.conv().depthwise()) return tuned::MakeDepthwise(context, kernels_);
    if (node.has_conv() && context.nodes.size() > 1)
      return tuned::MakePooledConv(context, kernels_);
    if (node.has_conv()) return tuned::MakeConv(context, kernels_, tuned::ConvGradients::kAll);
    if (node.has_transposed_conv()) return tuned::MakeTransposedConv(context, kernels_);
    if (node.has_group_norm()) return tuned::MakeGroupNorm(context, kernels_);
    if (node.has_concat()) return tuned::MakeConcat(context, kernels_);
    if (node.has_linear()) return tuned::MakeLinear(context, kernels_);
    if (node.has_average_pool() || node.has_global_average_pool()) {
      return tuned::MakeAveragePool(context, kernels_);
    }
    if (node.has_dropout()) return tuned::MakeDropout(context, kernels_);
    if (node.has_scale_channels()) return tuned::MakeScaleChannels(context, kernels_);
    return tuned::MakeChain(context, kernels_);
  }

  // These have just read each value, so its place is in the cache.
  bool WritesGradientInPlace(const proto::Node& node) const override {
    return node.has_batch_norm() || node.has_relu() || node.has_activation();
  }

 private:
  bool InBf16(const Model& model, int node) const {
    return bf16_ && tuned::Bf16Pays(model, node, layout_);
  }

  const kernels::Table& kernels_;
  Layout layout_;
  bool bf16_;
};

}  // namespace

std::unique_ptr<Backend> MakeTunedBackend(const BackendOptions& options) {
  return std::make_unique<TunedBackend>(options);
}

}  // namespace podring

#include "executor/engine/tuned/backend.h"

#include <algorithm>

#include "executor/engine/tuned/stages.h"

namespace podring {

const kernels::Table& ChooseKernels([[maybe_unused]] proto::Isa isa,
                                    [[maybe_unused]] int capacity) {
#ifdef __x86_64__
  // A batch that fits the narrower vectors would leave half of the wider ones idle.
  if (isa >= proto::AVX512 && capacity > kernels::avx2::kTable.lanes) {
    return kernels::avx512::kTable;
  }
  if (isa >= proto::AVX2) return kernels::avx2::kTable;
#endif
  return kernels::portable::kTable;
}

namespace {

class TunedBackend final : public Backend {
 public:
  TunedBackend(const kernels::Table& kernels, int capacity)
      : kernels_(kernels),
        layout_{.lanes = kernels.lanes,
                .blocks = static_cast<int>(CeilDiv(capacity, kernels.lanes))} {}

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
    const Range fused = model.node(first).has_conv()
                            ? tuned::PooledConvAt(model, first, layout_.lanes)
                            : tuned::LongestChain(model, first);
    return fused.empty() ? Range{.begin = first, .end = first + 1} : fused;
  }

  std::unique_ptr<Stage> MakeStage(const Site& site) const override {
    const proto::Node& node = site.model.node(site.first_node());
    if (node.conv().depthwise()) return tuned::MakeDepthwise(site, kernels_);
    if (node.has_conv() && site.nodes.size() > 1) return tuned::MakePooledConv(site, kernels_);
    if (node.has_conv()) return tuned::MakeConv(site, kernels_, tuned::ConvGradients::kAll);
    if (node.has_transposed_conv()) return tuned::MakeTransposedConv(site, kernels_);
    if (node.has_group_norm()) return tuned::MakeGroupNorm(site, kernels_);
    if (node.has_concat()) return tuned::MakeConcat(site, kernels_);
    if (node.has_linear()) return tuned::MakeLinear(site, kernels_);
    if (node.has_global_average_pool()) return tuned::MakeAveragePool(site, kernels_);
    if (node.has_dropout()) return tuned::MakeDropout(site, kernels_);
    if (node.has_scale_channels()) return tuned::MakeScaleChannels(site, kernels_);
    return tuned::MakeChain(site, kernels_);
  }

 private:
  const kernels::Table& kernels_;
  Layout layout_;
};

}  // namespace

std::unique_ptr<Backend> MakeTunedBackend(proto::Isa isa, int capacity) {
  return std::make_unique<TunedBackend>(ChooseKernels(isa, capacity), capacity);
}

}  // namespace podring

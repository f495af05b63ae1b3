// The parts of the tuned backend. Each has a source file of its own.
#pragma once

#include <memory>

#include "executor/engine/kernels/kernels.h"
#include "executor/engine/stage.h"

namespace podring::tuned {

enum class ConvGradients : uint8_t { kAll, kInputOnly };
std::unique_ptr<Stage> MakeConv(const Site& site, const kernels::Table& kernels,
                                ConvGradients gradients);
std::unique_ptr<Stage> MakeLinear(const Site& site, const kernels::Table& kernels);
std::unique_ptr<Stage> MakeAveragePool(const Site& site, const kernels::Table& kernels);
std::unique_ptr<Stage> MakeDropout(const Site& site, const kernels::Table& kernels);

// A chain is batch norm, add, ReLU and max pool, in this order and each optional, but never both
// add and pool. Returns the longest one that starts at `first`, which may be empty.
Range LongestChain(const Model& model, int first);
std::unique_ptr<Stage> MakeChain(const Site& site, const kernels::Table& kernels);

// The convolution at `first` with the pooling after it, if they gain by being one stage; or
// nothing.
Range PooledConvAt(const Model& model, int first, int lanes);
std::unique_ptr<Stage> MakePooledConv(const Site& site, const kernels::Table& kernels);

// What every tuned stage holds.
class TunedStage : public Stage {
 public:
  std::string kernel() const override { return "vector kernels"; }

 protected:
  TunedStage(const Site& site, const kernels::Table& kernels)
      : kernels_(kernels),
        workers_(site.workers),
        layout_(site.layout),
        input_(site.inputs.front()),
        output_(site.output) {}

  // The offset of a plane within a tensor's values or gradient.
  int64_t Plane(const Tensor& tensor, int64_t block, int64_t channel = 0) const {
    return (block * tensor.shape.channels + channel) * tensor.shape.plane() * layout_.lanes;
  }

  kernels::Sink GradientSink(const Tensor& tensor, int64_t block, int64_t channel = 0) const {
    return {.data = tensor.gradient + Plane(tensor, block, channel),
            .accumulate = tensor.accumulate};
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

}  // namespace podring::tuned

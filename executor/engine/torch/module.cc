#include "executor/engine/torch/module.h"

#include <ATen/ops/cross_entropy_loss.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "executor/engine/torch/parts.h"

namespace podring::libtorch {
namespace {

class CrossEntropy final : public Loss {
 public:
  explicit CrossEntropy(const Tensor& scores) : scores_(scores) {}

  Score Run(const Pass& pass) override {
    const std::vector<int64_t> dims = {pass.samples(), scores_.shape.channels};
    const at::Tensor scores = View(scores_.values, dims).requires_grad_(pass.training());
    std::vector<int64_t> wide_labels(pass.labels.begin(), pass.labels.end());
    const at::Tensor labels = at::from_blob(wide_labels.data(), {pass.samples()}, at::kLong);
    const at::Tensor losses = at::cross_entropy_loss(scores, labels, {}, at::Reduction::None);
    if (pass.training()) {
      const at::Tensor loss = losses.sum().mul(pass.loss_scale);
      View(scores_.gradient, dims).copy_(torch::autograd::grad({loss}, {scores}).front());
    }
    return {.loss_sum = losses.sum(at::kDouble).item<double>(),
            .correct = scores.argmax(1).eq(labels).sum().item<int64_t>()};
  }

 private:
  Tensor scores_;
};

class TorchBackend final : public Backend {
 public:
  explicit TorchBackend(int capacity) : capacity_(capacity) {}

  Layout layout() const override { return {.lanes = 1, .blocks = capacity_}; }

  void Pack(std::span<const float> samples, const Tensor& tensor) const override {
    std::ranges::copy(samples, tensor.values);
  }

  Range Fuse(const Model& /*model*/, int first) const override {
    return {.begin = first, .end = first + 1};
  }

  std::unique_ptr<Stage> MakeStage(const Site& site) const override {
    return libtorch::MakeStage(site);
  }

  std::unique_ptr<Loss> MakeLoss(const Tensor& scores) const override {
    return std::make_unique<CrossEntropy>(scores);
  }

  std::unique_ptr<Optimizer> MakeOptimizer(const proto::OptimizerSpec& spec, int64_t floats,
                                           Arena& arena) const override {
    return libtorch::MakeOptimizer(spec, floats, arena);
  }

 private:
  int capacity_;
};

}  // namespace
}  // namespace podring::libtorch

podring::Backend* PodringNewTorchBackend(int capacity) {
  return new podring::libtorch::TorchBackend(capacity);
}

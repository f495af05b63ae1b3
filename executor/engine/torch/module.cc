#include "executor/engine/torch/module.h"

#include <algorithm>

#include "executor/engine/torch/parts.h"

namespace podring::libtorch {
namespace {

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

 private:
  int capacity_;
};

}  // namespace
}  // namespace podring::libtorch

podring::Backend* PodringNewTorchBackend(int capacity) {
  return new podring::libtorch::TorchBackend(capacity);
}

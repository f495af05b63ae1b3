// The one operation that podring adds to ATen's; see models/graph/lookups.h.
#include <ATen/ops/arange.h>
#include <ATen/ops/embedding_bag.h>
#include <torch/library.h>

#include <optional>

namespace podring::libtorch {
namespace {

at::Tensor EmbeddingBag(const at::Tensor& weight, const at::Tensor& indices, int64_t length,
                        int64_t mode, bool sparse, const std::optional<at::Tensor>& factors,
                        int64_t padding) {
  return std::get<0>(at::embedding_bag(
      weight, indices.flatten(), at::arange(0, indices.numel(), length, indices.options()),
      /*scale_grad_by_freq=*/false, mode, sparse,
      factors ? std::optional(factors->flatten()) : std::nullopt, /*include_last_offset=*/false,
      padding < 0 ? std::nullopt : std::optional(padding)));
}

}  // namespace

TORCH_LIBRARY(podring, library) {
  library.def(
      "embedding_bag(Tensor weight, Tensor indices, int length, int mode, bool sparse, "
      "Tensor? per_sample_weights, int padding_idx) -> Tensor",
      &EmbeddingBag);
}

}  // namespace podring::libtorch

#include "executor/engine/torch/draws.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <set>
#include <string_view>

#include "executor/engine/dropout_mask.h"
#include "models/graph/calls.h"

namespace podring::libtorch {
namespace {

thread_local RandomKey next_mask(0, RandomUse::kDropout);
// Set for plain dropout, whose mask for a sample does not depend on how the batch is cut.
thread_local std::optional<int64_t> first_masked_sample;

// NOLINTNEXTLINE(performance-unnecessary-value-param): ATen's signature.
at::Tensor& FillWithCoins(at::Tensor& self, double p, std::optional<at::Generator> /*generator*/) {
  TORCH_CHECK(p >= 0 && p <= 1, "bernoulli_ needs a probability from 0 to 1, not ", p);
  const bool direct =
      self.scalar_type() == at::kFloat &&
      (first_masked_sample ? self.is_contiguous() : self.is_non_overlapping_and_dense());
  const at::Tensor coins = direct ? self : at::empty(self.sizes(), at::kFloat);
  const int64_t rows = first_masked_sample && coins.dim() > 0 ? coins.size(0) : 1;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t size = coins.numel() / rows;
    FillMask(next_mask.Child(first_masked_sample.value_or(0) + row), 1 - p, /*kept=*/1,
             {.end = size},
             /*stride=*/1, coins.data_ptr<float>() + row * size);
  }
  next_mask = next_mask.Child(1);
  return direct ? self : self.copy_(coins);
}

bool DrawsOnlyMasks(const proto::Call& call) {
  static const std::set<std::string_view> names = {
      "dropout",          "dropout_", "feature_dropout",
      "feature_dropout_", "gru",      "lstm",
      "rnn_relu",         "rnn_tanh", "scaled_dot_product_attention"};
  return names.contains(BaseName(call));
}

}  // namespace

// LibTorch keeps this key for other sources of randomness.
TORCH_LIBRARY_IMPL(_, CustomRNGKeyId, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, CustomRNGKeyId, library) {
  library.impl("bernoulli_.float", FillWithCoins);
}

KeyedDraws::KeyedDraws(const proto::Call& call, RandomKey key, int64_t first_sample)
    : own_masks_(c10::DispatchKey::CustomRNGKeyId) {
  const bool by_sample = IsOneOf(call, {"dropout"}) && SampleDims(call.results(0));
  first_masked_sample = by_sample ? std::optional(first_sample) : std::nullopt;
  next_mask = by_sample ? key : key.Child(first_sample);
  if (DrawsOnlyMasks(call)) return;
  static std::mutex generator_mutex;
  generator_ = std::unique_lock(generator_mutex);
  at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(next_mask.bits());
}

}  // namespace podring::libtorch

#include "executor/engine/torch/draws.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <algorithm>
#include <optional>
#include <set>
#include <string_view>

#include "executor/engine/dropout_mask.h"
#include "models/graph/calls.h"

namespace podring::libtorch {
namespace {

thread_local RandomKey next_mask(0, RandomUse::kDropout);
// Set where masks are drawn by sample, so that they do not depend on how the batch is cut.
thread_local std::optional<int> batch_axis;
thread_local Range masked_samples;

// NOLINTNEXTLINE(performance-unnecessary-value-param): ATen's signature.
at::Tensor& FillWithCoins(at::Tensor& self, double p, std::optional<at::Generator> /*generator*/) {
  TORCH_CHECK(p >= 0 && p <= 1, "bernoulli_ needs a probability from 0 to 1, not ", p);
  const bool by_sample = batch_axis && *batch_axis < self.dim();
  const at::Tensor target = by_sample ? self.movedim(*batch_axis, 0) : self;
  const bool direct = self.scalar_type() == at::kFloat &&
                      (by_sample ? target.is_contiguous() : self.is_non_overlapping_and_dense());
  const at::Tensor coins = direct ? target : at::empty(target.sizes(), at::kFloat);
  const int64_t rows = by_sample ? masked_samples.size() : 1;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t size = coins.numel() / rows;
    FillMask(next_mask.Child(masked_samples.begin + row), 1 - p, /*kept=*/1, {.end = size},
             /*stride=*/1, coins.data_ptr<float>() + row * size);
  }
  next_mask = next_mask.Child(1);
  if (!direct) target.copy_(coins);
  return self;
}

// Of the masks that the call draws, if it is known.
std::optional<int> BatchAxisOf(const proto::Call& call) {
  if (IsOneOf(call, {"gru", "lstm", "rnn_relu", "rnn_tanh"}) && call.op().ends_with(".input")) {
    return 1;  // Time comes first within these.
  }
  if (!IsOneOf(call, {"dropout", "feature_dropout", "scaled_dot_product_attention"}) &&
      call.op() != "aten::bernoulli_.float") {
    return std::nullopt;
  }
  const auto& dims = call.results(0).dims();
  const auto is_batch = [](const proto::Size& size) {
    return size.per_sample() > 0 && size.fixed() == 0;
  };
  const auto axis = static_cast<int>(std::ranges::find_if(dims, is_batch) - dims.begin());
  const int masked = IsOneOf(call, {"feature_dropout"}) ? std::min(dims.size(), 2) : dims.size();
  return axis < masked ? std::optional(axis) : std::nullopt;
}

bool DrawsOnlyMasks(const proto::Call& call) {
  static const std::set<std::string_view> names = {
      "dropout",          "dropout_", "feature_dropout",
      "feature_dropout_", "gru",      "lstm",
      "rnn_relu",         "rnn_tanh", "scaled_dot_product_attention",
      "packed_rnn"};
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

KeyedDraws::KeyedDraws(const proto::Call& call, RandomKey key, Range samples)
    : own_masks_(c10::DispatchKey::CustomRNGKeyId) {
  batch_axis = BatchAxisOf(call);
  masked_samples = samples;
  next_mask = batch_axis ? key : key.Child(samples.begin);
  if (DrawsOnlyMasks(call)) return;
  static std::mutex generator_mutex;
  generator_ = std::unique_lock(generator_mutex);
  at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(next_mask.bits());
}

}  // namespace podring::libtorch

// The operations that podring adds to ATen's; see models/graph/calls.h.
#include <ATen/ops/_pack_padded_sequence.h>
#include <ATen/ops/_pad_packed_sequence.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/embedding_bag.h>
#include <ATen/ops/gru.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/rnn_relu.h>
#include <ATen/ops/rnn_tanh.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include <optional>
#include <string>
#include <tuple>
#include <vector>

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

// PyTorch packs the sequences from the longest to the shortest, and takes none that is empty.
std::vector<at::Tensor> PackedRnn(const at::Tensor& input, const at::Tensor& lengths,
                                  at::TensorList hx, at::TensorList params, c10::string_view kind,
                                  bool has_biases, int64_t layers, double dropout, bool train,
                                  bool bidirectional) {
  const auto [sorted, order] = lengths.clamp(1, input.size(1)).sort(/*stable=*/true, 0, true);
  const auto [data, sizes] = at::_pack_padded_sequence(input.index_select(0, order), sorted, true);
  std::vector<at::Tensor> states;
  for (const at::Tensor& state : hx) states.push_back(state.index_select(1, order));
  std::vector<at::Tensor> results(1 + hx.size());
  const auto run = [&](auto layer) {
    return layer(data, sizes, params, has_biases, layers, dropout, train, bidirectional);
  };
  if (kind == "lstm") {
    std::tie(results[0], results[1], results.at(2)) =
        run([&](const auto& x, const auto& n, auto... rest) {
          return at::lstm(x, n, states, rest...);
        });
  } else {
    std::tie(results[0], results.at(1)) = run([&](const auto& x, const auto& n, auto... rest) {
      if (kind == "gru") return at::gru(x, n, states[0], rest...);
      return kind == "rnn_tanh" ? at::rnn_tanh(x, n, states[0], rest...)
                                : at::rnn_relu(x, n, states[0], rest...);
    });
  }
  const at::Tensor back = order.argsort();
  results[0] = std::get<0>(at::_pad_packed_sequence(results[0], sizes, true, 0, input.size(1)))
                   .index_select(0, back);
  for (size_t i = 0; i < hx.size(); ++i) {
    results[i + 1] =
        at::where(lengths.gt(0).unsqueeze(1), results[i + 1].index_select(1, back), hx[i]);
  }
  return results;
}

}  // namespace

TORCH_LIBRARY(podring, library) {
  library.def(
      "embedding_bag(Tensor weight, Tensor indices, int length, int mode, bool sparse, "
      "Tensor? per_sample_weights, int padding_idx) -> Tensor",
      &EmbeddingBag);
  library.def(
      "packed_rnn(Tensor input, Tensor lengths, Tensor[] hx, Tensor[] params, str kind, "
      "bool has_biases, int num_layers, float dropout, bool train, bool bidirectional) -> Tensor[]",
      &PackedRnn);
}

}  // namespace podring::libtorch

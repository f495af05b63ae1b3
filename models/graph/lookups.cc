#include "models/graph/lookups.h"

#include "models/graph/calls.h"

namespace podring {

std::optional<Lookup> LookupOf(const proto::Call& call) {
  const bool bag = call.op() == kEmbeddingBag;
  if (!bag && call.op() != "aten::embedding") return std::nullopt;
  const proto::Argument& factors = ArgumentOf(call, "per_sample_weights");
  const std::optional<int64_t> padding = IntegerOf(ArgumentOf(call, "padding_idx"));
  const int64_t mode = IntegerOf(ArgumentOf(call, "mode")).value_or(0);  // 2 is the maximum.
  if (!ArgumentOf(call, "weight").has_variable() || !ArgumentOf(call, "indices").has_value() ||
      ArgumentOf(call, "scale_grad_by_freq").flag() || factors.has_variable() || !padding ||
      mode < 0 || mode > 1 || call.results_size() != 1) {
    return std::nullopt;
  }
  using enum Lookup::Pooling;
  return Lookup{.table = ArgumentOf(call, "weight").variable(),
                .ids = ArgumentOf(call, "indices").value(),
                .factors = factors.has_value() ? std::optional(factors.value()) : std::nullopt,
                .pooling = !bag        ? kNone
                           : mode == 0 ? kSum
                                       : kMean,
                .padding = *padding};
}

}  // namespace podring

#include "executor/engine/ops/activations.h"

#include "models/graph/calls.h"

namespace podring::tuned {

std::optional<kernels::Activation> ActivationOf(const proto::Call& call) {
  using kernels::Activation;
  using enum Activation::Kind;
  const auto is = [&](std::string_view name) { return IsOneOf(call, {name}); };
  const auto number = [&](std::string_view name) { return NumberOf(ArgumentOf(call, name)); };
  const auto between = [](Activation::Kind kind, std::optional<double> low,
                          std::optional<double> high) -> std::optional<Activation> {
    if (!low || !high) return std::nullopt;
    return Activation{kind, static_cast<float>(*low), static_cast<float>(*high)};
  };
  if (is("relu")) return Activation{kRelu};
  if (is("relu6")) return between(kClamp, 0, 6);
  if (is("hardtanh")) return between(kClamp, number("min_val"), number("max_val"));
  if (is("leaky_relu")) return between(kLeakyRelu, number("negative_slope"), 0);
  if (is("hardsigmoid")) return Activation{kHardsigmoid};
  if (is("hardswish")) return Activation{kHardswish};
  if (is("sigmoid")) return Activation{kSigmoid};
  if (is("silu")) return Activation{kSilu};
  if (is("tanh")) return Activation{kTanh};
  if (!is("gelu")) return std::nullopt;
  return Activation{ArgumentOf(call, "approximate").text() == "tanh" ? kTanhGelu : kGelu};
}

}  // namespace podring::tuned

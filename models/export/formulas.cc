#include "models/export/formulas.h"

#include <numbers>

namespace podring::onnx {

Tensor GeluOf(Builder& b, const Tensor& x, bool by_tanh) {
  Tensor step;
  if (by_tanh) {
    const Tensor cubic = b.Op("Add", {x, b.Op("Mul", {b.Op("Pow", {x, 3.0}), 0.044715})});
    step = b.Op("Tanh", {b.Op("Mul", {cubic, std::numbers::sqrt2 * std::numbers::inv_sqrtpi})});
  } else {
    step = b.Op("Erf", {b.Op("Div", {x, std::numbers::sqrt2})});
  }
  return b.Op("Mul", {b.Op("Mul", {x, b.Op("Add", {step, 1.0})}), 0.5});
}

// ONNX's own GroupNormalization changed its meaning after this opset.
Tensor StandardizeGroups(Builder& b, const Tensor& x, Size groups, double epsilon) {
  const Tensor grouped = b.Op("Reshape", {x, Ints{0, groups.Fixed(), -1}});
  const Tensor normalized = b.Op("InstanceNormalization",
                                 {grouped, b.Expand(b.Scalar(1.0, x.dtype), {groups}),
                                  b.Expand(b.Scalar(0.0, x.dtype), {groups})},
                                 {{"epsilon", epsilon}});
  return b.Reshape(normalized, x.dims);
}

}  // namespace podring::onnx

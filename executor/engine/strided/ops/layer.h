// What the ops with a weight and a bias have in common.
#pragma once

#include <cstdint>

#include "executor/engine/strided/ir/op.h"

namespace podring::strided {

class Layer : public Op {
 public:
  bool heavy() const override { return true; }

  // The weight's gradient is read and written once for each tile, so a tile needs enough rows.
  int64_t least_samples() const override {
    const int64_t rows = in_ * out_ > 1 << 20 ? 256 : 96;
    return CeilDiv(rows * out_, view(kY).SampleSize());
  }

  bool NeedsValues(int operand) const override {
    return (operand == kX && HasGradient(kWeight)) || (operand == kWeight && HasGradient(kX));
  }

 protected:
  enum { kY, kX, kWeight, kBias };

  Layer(const View& x, const View& weight, const View& bias, const View& y)
      : Op({{y, Operand::kOutput}, {x}, {weight}, {bias}}), in_(x.size(-1)), out_(y.size(-1)) {}

  // Enough for the weights of one tap, in either direction.
  int64_t PackedFloats(const kernels::StridedTable& kernels) const {
    return std::max(kernels.packed_floats(in_, out_), kernels.packed_floats(out_, in_));
  }

  void Pack(const Frame& frame, bool backward, int64_t offset, float* packed) const {
    if (backward && !HasGradient(kX)) return;
    const kernels::Matrix weight =
        MatrixOf(view(kWeight), frame.Values(operands[kWeight]) + offset);
    frame.kernels.pack(backward ? weight : Transposed(weight), backward ? out_ : in_,
                       backward ? in_ : out_, packed, frame.part, frame.parts);
  }

  // Adds what some rows give to the gradient of the weights at `offset`.
  void AddWeightGradient(const Frame& frame, int64_t offset, kernels::Matrix x, kernels::Matrix dy,
                         int64_t rows) const {
    frame.Gemm({.m = out_,
                .n = in_,
                .k = rows,
                .a = Transposed(dy),
                .b = x,
                .c = MatrixOf(view(kWeight), frame.Gradient(operands[kWeight]) + offset),
                .accumulate = true});
  }

  void AddBiasGradient(const Frame& frame, kernels::Matrix dy, int64_t rows) const {
    frame.AddTo({.data = frame.Gradient(operands[kBias]), .column = 1}, dy, rows, out_);
  }

  int64_t in_;
  int64_t out_;
};

}  // namespace podring::strided

// Batched products of two computed tensors.
#include "executor/engine/strided/ir/loops.h"
#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {
namespace {

class Matmul final : public Op {
 public:
  Matmul(const View& a, const View& b, const View& c)
      : Op({{c, Operand::kOutput}, {a}, {b}}),
        m_(a.size(-2)),
        k_(a.size(-1)),
        n_(b.size(-1)),
        loops_({Leading(c, 2), Leading(a, 2), Leading(b, 2)}, Loops::Leaves::kNothing) {}

  std::string name() const override { return "matmul"; }
  bool heavy() const override { return true; }
  bool NeedsValues(int operand) const override {
    return operand != kC && HasGradient(operand == kA ? kB : kA);
  }

  void Forward(const Frame& frame) override {
    loops_.ForEach(frame.samples.size(), [&](const Loops::Block& block) {
      const auto values = [&](int i) {
        return MatrixOf(view(i), block.At(i, frame.Values(operands[i])));
      };
      frame.Gemm({.m = m_, .n = n_, .k = k_, .a = values(kA), .b = values(kB), .c = values(kC)});
    });
  }

  void Backward(const Frame& frame) override {
    loops_.ForEach(frame.samples.size(), [&](const Loops::Block& block) {
      const auto turned = [&](int i) {
        return Transposed(MatrixOf(view(i), block.At(i, frame.Values(operands[i]))));
      };
      const auto gradient = [&](int i) {
        return MatrixOf(view(i), block.At(i, frame.Gradient(operands[i])));
      };
      if (HasGradient(kA)) {
        frame.Gemm({m_, k_, n_, gradient(kC), turned(kB), gradient(kA), operands[kA].accumulate});
      }
      if (HasGradient(kB)) {
        frame.Gemm({k_, n_, m_, turned(kA), gradient(kC), gradient(kB), operands[kB].accumulate});
      }
    });
  }

 private:
  enum { kC, kA, kB };

  int64_t m_;
  int64_t k_;
  int64_t n_;
  Loops loops_;
};

}  // namespace

OpPointer MakeMatmul(const View& a, const View& b, const View& c) {
  return std::make_unique<Matmul>(a, b, c);
}

}  // namespace podring::strided

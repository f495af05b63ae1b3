// A linear layer on any rank.
#include "executor/engine/strided/ir/loops.h"
#include "executor/engine/strided/ops/layer.h"
#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {
namespace {

class Linear final : public Layer {
 public:
  Linear(const View& x, const View& weight, const View& bias, const View& y)
      : Layer(x, weight, bias, y), loops_({Leading(y, 1), Leading(x, 1)}, Loops::Leaves::kRows) {}

  std::string name() const override { return "linear"; }

  Needs Bind(const Machine& machine, int64_t /*most_samples*/) override {
    return {.prepared_floats = PackedFloats(machine.kernels)};
  }

  void Prepare(const Frame& frame, bool backward) override {
    Pack(frame, backward, /*offset=*/0, frame.prepared);
  }

  void Forward(const Frame& frame) override {
    loops_.ForEach(frame.samples.size(), [&](const Loops::Block& block) {
      frame.Gemm({.m = block.rows.size,
                  .n = out_,
                  .k = in_,
                  .a = block.RowsOf(kX, frame.Values(operands[kX])),
                  .b = {.data = frame.prepared},
                  .c = block.RowsOf(kY, frame.Values(operands[kY])),
                  .bias = frame.Values(operands[kBias]),
                  .packed_k = in_});
    });
  }

  void Backward(const Frame& frame) override {
    loops_.ForEach(frame.samples.size(), [&](const Loops::Block& block) {
      const int64_t rows = block.rows.size;
      const kernels::Matrix dy = block.RowsOf(kY, frame.Gradient(operands[kY]));
      AddBiasGradient(frame, dy, rows);
      if (HasGradient(kX)) {
        frame.Gemm({.m = rows,
                    .n = in_,
                    .k = out_,
                    .a = dy,
                    .b = {.data = frame.prepared},
                    .c = block.RowsOf(kX, frame.Gradient(operands[kX])),
                    .accumulate = operands[kX].accumulate,
                    .packed_k = out_});
      }
      if (!HasGradient(kWeight)) return;
      AddWeightGradient(frame, /*offset=*/0, block.RowsOf(kX, frame.Values(operands[kX])), dy,
                        rows);
    });
  }

 private:
  Loops loops_;
};

}  // namespace

OpPointer MakeLinear(const View& x, const View& weight, const View& bias, const View& y) {
  return std::make_unique<Linear>(x, weight, bias, y);
}

}  // namespace podring::strided

// A fixed linear map along one axis: interpolation, average pooling or padding by reflection.
#include <utility>

#include "executor/engine/strided/ir/loops.h"
#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {
namespace {

class Resample final : public Op {
 public:
  Resample(Resampling outputs, const View& x, const View& y)
      : Op({{y, Operand::kOutput}, {x, Operand::kAddedInput}}),
        outputs_(std::move(outputs)),
        loops_({Leading(y, 1), Leading(x, 1)}, Loops::Leaves::kRowsAndColumns) {}

  std::string name() const override { return "resampling"; }
  bool NeedsValues(int /*operand*/) const override { return false; }

  void Forward(const Frame& frame) override {
    Run(frame, frame.Values(operands[kX]), frame.Values(operands[kY]), /*backward=*/false);
  }
  void Backward(const Frame& frame) override {
    Run(frame, frame.Gradient(operands[kX]), frame.Gradient(operands[kY]), /*backward=*/true);
  }

 private:
  enum { kY, kX };

  void Run(const Frame& frame, float* x, float* y, bool backward) const {
    loops_.ForEach(frame.samples.size(), [&](const Loops::Block& block) {
      for (int64_t i = 0; i < std::ssize(outputs_); ++i) {
        const kernels::Matrix output = block.Of(kY, y + i * view(kY).stride(-1));
        for (bool begun = backward; const WeightedInput& term : outputs_[i]) {
          const kernels::Matrix input = block.Of(kX, x + term.index * view(kX).stride(-1));
          frame.kernels.map({.scale = term.weight}, {.rows = block.rows.size,
                                                     .columns = block.columns.size,
                                                     .a = backward ? output : input,
                                                     .out = backward ? input : output,
                                                     .accumulate = std::exchange(begun, true)});
        }
      }
    });
  }

  Resampling outputs_;
  Loops loops_;
};

}  // namespace

OpPointer MakeResample(Resampling outputs, const View& x, const View& y) {
  return std::make_unique<Resample>(std::move(outputs), x, y);
}

}  // namespace podring::strided

// Depthwise convolution and max pooling.
#include "executor/engine/strided/ir/loops.h"
#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {
namespace {

class Windows final : public Op {
 public:
  Windows(Window2d window, const View& x, const View& weight, const View& y)
      : Op({{y, Operand::kOutput}, {x, Operand::kAddedInput}, {weight}}),
        window_(window),
        loops_({Leading(y, 3), Leading(x, 3)}, Loops::Leaves::kNothing) {}

  std::string name() const override { return heavy() ? "depthwise convolution" : "max pool"; }
  bool heavy() const override { return view(kWeight).present(); }
  bool NeedsValues(int operand) const override { return operand != kY; }

  void Forward(const Frame& frame) override {
    Run(frame, heavy() ? frame.kernels.depthwise : frame.kernels.max_pool);
  }
  void Backward(const Frame& frame) override {
    Run(frame, heavy() ? frame.kernels.depthwise_backward : frame.kernels.max_pool_backward);
  }

 private:
  enum { kY, kX, kWeight };

  void Run(const Frame& frame, void (*kernel)(const kernels::WindowArgs&)) const {
    loops_.ForEach(frame.samples.size(), [&](const Loops::Block& image) {
      kernel({.down = window_.down,
              .across = window_.across,
              .channels = view(kX).size(-1),
              .x = ImageOf(view(kX), image.At(kX, frame.Values(operands[kX]))),
              .y = ImageOf(view(kY), image.At(kY, frame.Values(operands[kY]))),
              .weights = frame.Values(operands[kWeight]),
              .x_gradient = image.At(kX, frame.Gradient(operands[kX])),
              .y_gradient = image.At(kY, frame.Gradient(operands[kY])),
              .weight_gradient = frame.Gradient(operands[kWeight])});
    });
  }

  Window2d window_;
  Loops loops_;
};

}  // namespace

OpPointer MakeWindows(Window2d window, const View& x, const View& weight, const View& y) {
  return std::make_unique<Windows>(window, x, weight, y);
}

}  // namespace podring::strided

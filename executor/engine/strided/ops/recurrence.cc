// The time loop of a recurrent layer. Only the product with the previous state is inside it: the
// input's terms come from a linear op, and the weight's gradient is one product after the loop.
#include <array>

#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {
namespace {

class TimeLoop final : public Op {
 public:
  explicit TimeLoop(const Recurrence& layer)
      : Op({{layer.hidden, Operand::kState},
            {layer.cell, layer.kind == Cell::kLstm ? Operand::kState : Operand::kOutput},
            {layer.gates},
            {layer.weight},
            {layer.bias},
            {Detached(layer.lengths)}}),
        kind_(layer.kind),
        reverse_(layer.reverse),
        sequences_(layer.gates.size(0)),
        steps_(layer.gates.size(1)),
        gates_(layer.gates.size(2)),
        width_(layer.hidden.size(2)) {}

  std::string name() const override {
    constexpr std::array kNames = {"LSTM", "GRU", "RNN", "RNN"};
    return kNames.at(kind_);
  }
  bool heavy() const override { return true; }
  // Each step reads all the weights, whatever the number of sequences.
  int64_t least_samples() const override { return CeilDiv(32, sequences_); }
  bool NeedsValues(int operand) const override { return operand != kBias; }

  Needs Bind(const Machine& machine, int64_t most_samples) override {
    return {.prepared_floats = std::max(machine.kernels.packed_floats(width_, gates_),
                                        machine.kernels.packed_floats(gates_, width_)),
            .scratch_floats = most_samples * sequences_ * gates_};
  }

  void Prepare(const Frame& frame, bool backward) override {
    const Matrix weight = MatrixOf(view(kWeight), frame.Values(operands[kWeight]));
    frame.kernels.pack(backward ? weight : Transposed(weight), backward ? gates_ : width_,
                       backward ? width_ : gates_, frame.prepared, frame.part, frame.parts);
  }

  void Forward(const Frame& frame) override {
    for (int64_t i = 0; i < steps_; ++i) {
      const Cell cell = CellAt(frame, i, /*backward=*/false);
      frame.Gemm({.m = cell.samples,
                  .n = gates_,
                  .k = width_,
                  .a = cell.hidden.previous,
                  .b = {.data = frame.prepared},
                  .c = cell.recurrent,
                  .bias = frame.Values(operands[kBias]),
                  .packed_k = width_});
      frame.kernels.cell(cell);
    }
  }

  void Backward(const Frame& frame) override {
    for (int64_t i = steps_; i-- > 0;) {
      const Cell cell = CellAt(frame, i, /*backward=*/true);
      frame.kernels.cell_backward(cell);
      frame.Gemm({.m = cell.samples,
                  .n = width_,
                  .k = gates_,
                  .a = cell.gates,
                  .b = {.data = frame.prepared},
                  .c = cell.hidden_gradient.previous,
                  .accumulate = true,
                  .packed_k = gates_});
    }
    for (int64_t sequence = 0; sequence < frame.samples.size() * sequences_; ++sequence) {
      const Matrix slopes = {frame.Values(operands[kGates]) + sequence * steps_ * gates_, gates_,
                             1};
      frame.AddTo({.data = frame.Gradient(operands[kBias]), .column = 1}, slopes, steps_, gates_);
      if (!HasGradient(kWeight)) continue;
      const int64_t first = sequence * (steps_ + 1) + (reverse_ ? 1 : 0);
      frame.Gemm({.m = gates_,
                  .n = width_,
                  .k = steps_,
                  .a = Transposed(slopes),
                  .b = {frame.Values(operands[kHidden]) + first * width_, width_, 1},
                  .c = MatrixOf(view(kWeight), frame.Gradient(operands[kWeight])),
                  .accumulate = true});
    }
  }

 private:
  using Cell = kernels::CellArgs;
  using Matrix = kernels::Matrix;
  enum { kHidden, kCell, kGates, kWeight, kBias, kLengths };

  // The i-th step to be taken.
  Cell CellAt(const Frame& frame, int64_t i, bool backward) const {
    const int64_t time = reverse_ ? steps_ - 1 - i : i;
    const auto row = [](float* data, int64_t index, int64_t rows, int64_t width) {
      return Matrix{data != nullptr ? data + index * width : nullptr, rows * width, 1};
    };
    const auto state = [&](float* data) -> Cell::State {
      return {.previous = row(data, reverse_ ? time + 1 : time, steps_ + 1, width_),
              .next = row(data, reverse_ ? time : time + 1, steps_ + 1, width_)};
    };
    return {.kind = kind_,
            .samples = frame.samples.size() * sequences_,
            .width = width_,
            .step = time,
            .onward = reverse_ == backward ? 1 : -1,
            .lengths = {.data = frame.Values(operands[kLengths]), .row = 1},
            .gates = row(frame.Values(operands[kGates]), time, steps_, gates_),
            .recurrent = {frame.scratch, gates_, 1},
            .hidden = state(frame.Values(operands[kHidden])),
            .cell = state(frame.Values(operands[kCell])),
            .gates_gradient = row(frame.Gradient(operands[kGates]), time, steps_, gates_),
            .hidden_gradient = state(frame.Gradient(operands[kHidden])),
            .cell_gradient = state(frame.Gradient(operands[kCell]))};
  }

  Cell::Kind kind_;
  bool reverse_;
  int64_t sequences_;  // In a sample.
  int64_t steps_;
  int64_t gates_;  // Values of all gates in a step.
  int64_t width_;
};

}  // namespace

OpPointer MakeRecurrence(const Recurrence& recurrence) {
  return std::make_unique<TimeLoop>(recurrence);
}

}  // namespace podring::strided

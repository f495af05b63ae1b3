// The gates of recurrent layers, forward and backward.
#pragma once

#include "executor/engine/kernels/activation.h"
#include "executor/engine/kernels/strided/matrix.h"

namespace podring::kernels::PODRING_ISA {

// One sample's row of each of a step's matrices.
class CellRow {
 public:
  CellRow(const CellArgs& args, int64_t i)
      : width_(args.width),
        onward_(args.onward * args.width),
        count_(args.kind == CellArgs::kLstm  ? 4
               : args.kind == CellArgs::kGru ? 3
                                             : 1),
        gates_(RowOf(args.gates, i)),
        recurrent_(RowOf(args.recurrent, i)),
        gates_gradient_(RowOf(args.gates_gradient, i)),
        h_(args.hidden, i),
        c_(args.cell, i),
        dh_(args.hidden_gradient, i),
        dc_(args.cell_gradient, i) {}

  // The gates that depend on no other. Their short, equal chains overlap in a loop of their own.
  void ActivateGates(CellArgs::Kind kind) const {
    const auto activate = [&](int gate, int count, auto function) {
      float* gates = gates_ + gate * width_;
      const float* recurrent = recurrent_ + gate * width_;
      ForEachStretch(count * width_, [&](Stretch s) {
        s.Write(gates, function(s.Read(gates) + s.Read(recurrent)));
      });
    };
    activate(0, 2, [](Vec x) { return Sigmoid(x); });
    if (kind != CellArgs::kLstm) return;
    activate(2, 1, [](Vec x) { return Tanh(x); });
    activate(3, 1, [](Vec x) { return Sigmoid(x); });
  }

  void Lstm(Stretch s) const {
    const Vec cell = MulAdd(Gate(s, 1), s.Read(c_.previous), Gate(s, 0) * Gate(s, 2));
    s.Write(c_.next, cell);
    s.Write(h_.next, Gate(s, 3) * Tanh(cell));
  }

  void LstmBackward(Stretch s) const {
    const Vec input = Gate(s, 0);
    const Vec forget = Gate(s, 1);
    const Vec candidate = Gate(s, 2);
    const Vec output = Gate(s, 3);
    const Vec squashed = Tanh(s.Read(c_.next));
    const Vec dh = s.Read(dh_.next);
    const Vec dc = MulAdd(dh * output, TanhSlope(squashed), s.Read(dc_.next));
    SetGradient(s, 0, dc * candidate * SigmoidSlope(input));
    SetGradient(s, 1, dc * s.Read(c_.previous) * SigmoidSlope(forget));
    SetGradient(s, 2, dc * input * TanhSlope(candidate));
    SetGradient(s, 3, dh * squashed * SigmoidSlope(output));
    Add(s, dc_.previous, dc * forget);
  }

  void Gru(Stretch s) const {
    const Vec reset = Gate(s, 0);
    const Vec update = Gate(s, 1);
    const Vec term = s.Read(recurrent_ + 2 * width_);
    const Vec candidate = Keep(s, 2, Tanh(MulAdd(reset, term, Gate(s, 2))));
    s.Write(c_.next, term);
    s.Write(h_.next, MulAdd(s.Read(h_.previous) - candidate, update, candidate));
  }

  void GruBackward(Stretch s) const {
    const Vec reset = Gate(s, 0);
    const Vec update = Gate(s, 1);
    const Vec candidate = Gate(s, 2);
    const Vec dh = s.Read(dh_.next);
    const Vec slope = dh * (1 - update) * TanhSlope(candidate);
    SetGradient(s, 0, slope * s.Read(c_.next) * SigmoidSlope(reset));
    SetGradient(s, 1, dh * (s.Read(h_.previous) - candidate) * SigmoidSlope(update));
    SetGradient(s, 2, slope);
    Keep(s, 2, slope * reset);
    Add(s, dh_.previous, dh * update);
  }

  void Plain(Stretch s, bool relu) const {
    s.Write(h_.next, relu ? Relu(Sum(s, 0)) : Tanh(Sum(s, 0)));
  }

  void PlainBackward(Stretch s, bool relu) const {
    const Vec h = s.Read(h_.next);
    const Vec dh = s.Read(dh_.next);
    SetGradient(s, 0, relu ? (h > 0 ? dh : Vec{}) : dh * TanhSlope(h));
  }

  // Each sample's rows are far from the last one's, which the hardware cannot foresee.
  void Prefetch(Stretch s, bool backward) const {
    if (s.first % kLineFloats != 0) return;
    const auto fetch = [&](const float* row, int64_t offset) {
      if (row != nullptr) __builtin_prefetch(row + s.first + offset, 0, 2);
    };
    for (int gate = 0; gate < count_; ++gate) {
      fetch(gates_, count_ * onward_ + gate * width_);
      if (backward) fetch(gates_gradient_, count_ * onward_ + gate * width_);
    }
    for (const State& state : {h_, c_}) fetch(backward ? state.previous : state.next, onward_);
    if (!backward) return;
    for (const State& state : {dh_, dc_}) fetch(state.previous, onward_);
  }

  // For a step past the sample's end.
  void Carry(Stretch s, CellArgs::Kind kind) const {
    s.Write(h_.next, s.Read(h_.previous));
    if (kind == CellArgs::kLstm) s.Write(c_.next, s.Read(c_.previous));
  }

  void CarryBackward(Stretch s, CellArgs::Kind kind) const {
    for (int gate = 0; gate < count_; ++gate) SetGradient(s, gate, Vec{});
    Add(s, dh_.previous, s.Read(dh_.next));
    if (kind == CellArgs::kLstm) Add(s, dc_.previous, s.Read(dc_.next));
  }

 private:
  struct State {
    State(CellArgs::State state, int64_t i)
        : previous(RowOf(state.previous, i)), next(RowOf(state.next, i)) {}

    float* previous;
    float* next;
  };

  // Both take the function's value.
  static Vec SigmoidSlope(Vec y) { return y * (1 - y); }
  static Vec TanhSlope(Vec y) { return MulAdd(-y, y, Splat(1)); }

  static void Add(Stretch s, float* row, Vec v) { s.Write(row, s.Read(row) + v); }

  Vec Gate(Stretch s, int gate) const { return s.Read(gates_ + gate * width_); }
  Vec Sum(Stretch s, int gate) const { return Gate(s, gate) + s.Read(recurrent_ + gate * width_); }
  Vec Keep(Stretch s, int gate, Vec v) const {
    s.Write(gates_ + gate * width_, v);
    return v;
  }
  void SetGradient(Stretch s, int gate, Vec v) const {
    Keep(s, gate, v);
    if (gates_gradient_ != nullptr) s.Write(gates_gradient_ + gate * width_, v);
  }

  int64_t width_;
  int64_t onward_;
  int count_;  // Of gates.
  float* gates_;
  const float* recurrent_;
  float* gates_gradient_;
  State h_;
  State c_;
  State dh_;
  State dc_;
};

template <bool kBackward>
void Cell(const CellArgs& args) {
  const CellArgs::Kind kind = args.kind;
  const bool relu = kind == CellArgs::kRelu;
  for (int64_t i = 0; i < args.samples; ++i) {
    const CellRow row(args, i);
    const auto each = [&](const auto& visit) {
      ForEachStretch(args.width, [&](Stretch s) {
        row.Prefetch(s, kBackward);
        visit(s);
      });
    };
    if (args.lengths.data != nullptr && static_cast<float>(args.step) >= *RowOf(args.lengths, i)) {
      each([&](Stretch s) { kBackward ? row.CarryBackward(s, kind) : row.Carry(s, kind); });
    } else if (kind == CellArgs::kLstm) {
      if (!kBackward) row.ActivateGates(kind);
      each([&](Stretch s) { kBackward ? row.LstmBackward(s) : row.Lstm(s); });
    } else if (kind == CellArgs::kGru) {
      if (!kBackward) row.ActivateGates(kind);
      each([&](Stretch s) { kBackward ? row.GruBackward(s) : row.Gru(s); });
    } else {
      each([&](Stretch s) { kBackward ? row.PlainBackward(s, relu) : row.Plain(s, relu); });
    }
  }
}

}  // namespace podring::kernels::PODRING_ISA

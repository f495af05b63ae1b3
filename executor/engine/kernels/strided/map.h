// Elementwise functions, with broadcasting, transposition and sums along either axis.
#pragma once

#include "common/bf16.h"
#include "executor/engine/kernels/activation.h"
#include "executor/engine/kernels/layout.h"
#include "executor/engine/kernels/strided/matrix.h"

namespace podring::kernels::PODRING_ISA {

// A row of an operand whose column stride is 0 or 1. It is read without a branch either way.
class MapRow {
 public:
  MapRow(Matrix m, int64_t i, Vec& repeated) : data_(RowOf(m, i)), step_(m.column) {
    if (step_ != 0) return;
    repeated = Splat(*data_);
    data_ = reinterpret_cast<const float*>(&repeated);
  }

  Vec operator[](Stretch s) const { return LoadFirst(data_ + s.first * step_, s.count); }

 private:
  const float* data_;
  int64_t step_;
};

// function(a, b, c, unit) reads the first kOperands of its operands.
template <int kOperands, typename F>
[[gnu::noinline]] void MapRows(const MapArgs& args, const F function) {
  const Sink out = {.data = args.out.data, .accumulate = args.accumulate};
  const int64_t unit_step = args.unit_strides.column;
  Vec repeated[3];
  for (int64_t i = 0; i < args.rows; ++i) {
    const MapRow a(args.a, i, repeated[0]);
    const MapRow b = kOperands > 1 ? MapRow(args.b, i, repeated[1]) : a;
    const MapRow c = kOperands > 2 ? MapRow(args.c, i, repeated[2]) : a;
    const int64_t unit = args.unit + i * args.unit_strides.row;
    const int64_t row = i * args.out.row;
    ForEachStretch(args.columns, [&](Stretch s) {
      EmitFirst(out, row + s.first, function(a[s], b[s], c[s], unit + s.first * unit_step),
                s.count);
    });
  }
}

// The operands have column strides of 0 or 1, and `out` of 1.
inline void MapDirectly(const Function& f, const MapArgs& args) {
  const float scale = f.scale;
  const float shift = f.shift;
  switch (f.code) {
    case Function::kAffine:
      return MapRows<1>(args,
                        [=](Vec a, auto...) { return MulAdd(a, Splat(scale), Splat(shift)); });
    case Function::kDropout:
      return MapRows<1>(args, [dropout = args.dropout, step = args.unit_strides.column](
                                  Vec a, Vec /*b*/, Vec /*c*/, int64_t unit) {
        return a * DropoutFactors(dropout, unit, step);
      });
    case Function::kEqual:
      return MapRows<1>(args, [=](Vec a, auto...) { return a == shift ? Splat(1) : Vec{}; });
    case Function::kUnary:
      return WithUnary(f.unary, [&](auto value, auto /*slope*/) {
        MapRows<1>(args, [=](Vec a, auto...) { return value(a); });
      });
    case Function::kUnarySlope:
      return WithUnary(f.unary, [&](auto /*value*/, auto slope) {
        MapRows<2>(args, [=](Vec a, Vec g, auto...) { return slope(a, g); });
      });
    case Function::kAdd:
      return MapRows<2>(args, [=](Vec a, Vec b, auto...) { return MulAdd(b, Splat(scale), a); });
    case Function::kMultiply:
      return MapRows<2>(args, [](Vec a, Vec b, auto...) { return a * b; });
    case Function::kDivide:
      return MapRows<2>(args, [](Vec a, Vec b, auto...) { return a / b; });
    case Function::kDivisorSlope:
      return MapRows<3>(args, [](Vec a, Vec b, Vec g, auto...) { return -g * (a / b / b); });
    case Function::kFill:
      return MapRows<2>(args, [=](Vec a, Vec b, auto...) { return b != 0 ? Splat(shift) : a; });
    case Function::kMultiplyAdd:
      return MapRows<3>(args, [](Vec a, Vec b, Vec c, auto...) { return MulAdd(a, b, c); });
    case Function::kDeviation:
      return MapRows<2>(args, [=](Vec a, Vec b, auto...) { return (a - b) * (a - b) * scale; });
    case Function::kDeviationSlope:
      return MapRows<3>(args,
                        [=](Vec a, Vec b, Vec g, auto...) { return (a - b) * g * (2 * scale); });
  }
}

inline bool IsDirect(Matrix operand) { return operand.column == 0 || operand.column == 1; }

// Between any strides. Stores happen in order, so `to` may repeat its values if it accumulates.
inline void MoveBlock(Matrix from, int64_t rows, int64_t columns, Matrix to, bool accumulate) {
  const Sink sink = {.data = to.data, .accumulate = accumulate};
  if (from.row == 1 && to.column == 1) {
    return Transpose(from.data, from.column, columns, rows, sink, to.row);
  }
  if (from.column == 1 && to.row == 1) {
    return Transpose(from.data, from.row, rows, columns, sink, to.column);
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      float& target = *Shifted(to, i, j).data;
      target = *Shifted(from, i, j).data + (accumulate ? target : 0);
    }
  }
}

// From a block with contiguous rows. Sums, for a stride of 0, are always added to `out`.
inline void EmitBlock(Matrix block, int64_t rows, int64_t columns, Matrix out, bool accumulate) {
  if (out.column == 0) {
    for (int64_t i = 0; i < rows; ++i) *RowOf(out, i) += SumOfRow(RowOf(block, i), columns);
  } else if (out.row == 0 && out.column == 1) {
    ForEachStretch(columns, [&](Stretch s) {
      Vec sum{};
      for (int64_t i = 0; i < rows; ++i) sum += s.Read(block.data + i * block.row);
      EmitFirst({.data = out.data, .accumulate = true}, s.first, sum, s.count);
    });
  } else {
    MoveBlock(block, rows, columns, out, accumulate);
  }
}

// What is not contiguous passes through a small block that is.
inline void Map(const Function& f, const MapArgs& args) {
  const bool emits_directly = args.out.column == 1 && (args.out.row != 0 || args.rows == 1);
  if (emits_directly && IsDirect(args.a) && IsDirect(args.b) && IsDirect(args.c)) {
    return MapDirectly(f, args);
  }
  constexpr int64_t kFloats = 2048;
  alignas(64) float staging[4][kFloats];
  const int64_t width = Min(128, Vectors(args.columns) * kLanes);
  const int64_t height = kFloats / width / kLanes * kLanes;
  for (int64_t i = 0; i < args.rows; i += height) {
    for (int64_t j = 0; j < args.columns; j += width) {
      MapArgs block = args;
      block.rows = Min(height, args.rows - i);
      block.columns = Min(width, args.columns - j);
      block.unit += i * args.unit_strides.row + j * args.unit_strides.column;
      for (int next = 0; Matrix* operand : {&block.a, &block.b, &block.c}) {
        const Matrix stage = {.data = staging[next++], .row = width, .column = 1};
        *operand = Shifted(*operand, i, j);
        if (IsDirect(*operand)) continue;
        MoveBlock(*operand, block.rows, block.columns, stage, /*accumulate=*/false);
        *operand = stage;
      }
      const Matrix out = Shifted(args.out, i, j);
      block.out = emits_directly ? out : Matrix{.data = staging[3], .row = width, .column = 1};
      block.accumulate = emits_directly && args.accumulate;
      const bool copies = !emits_directly && f.code == Function::kAffine && f.scale == 1 &&
                          f.shift == 0 && block.a.column == 1;
      if (!copies) MapDirectly(f, block);
      if (emits_directly) continue;
      EmitBlock(copies ? block.a : block.out, block.rows, block.columns, out, args.accumulate);
    }
  }
}

// The compiler vectorizes it.
inline void StoreBf16(const float* from, int64_t count, uint16_t* to) {
  for (int64_t i = 0; i < count; ++i) {
    to[i] = __builtin_bit_cast(uint32_t, RoundToBf16(from[i])) >> 16;
  }
}

}  // namespace podring::kernels::PODRING_ISA

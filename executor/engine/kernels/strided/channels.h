// The passes of batch norm and its kin, over rows that have a column for each channel.
#pragma once

#include "executor/engine/kernels/activation.h"
#include "executor/engine/kernels/strided/matrix.h"

namespace podring::kernels::PODRING_ISA {

// Calls visit(first row, end, stretch) for blocks that stay in the first-level cache, so that what
// belongs to a column stays in a register.
template <typename F>
[[gnu::always_inline]] inline void ForEachColumnBlock(const RowArgs& args, const F& visit) {
  const int64_t height = args.columns > 256 ? 4 : 8;
  for (int64_t i = 0; i < args.rows; i += height) {
    ForEachStretch(args.columns, [&](Stretch s) { visit(i, Min(i + height, args.rows), s); });
  }
}

inline void ScaleShift(const RowArgs& rows, const ScaleShiftArgs& settings) {
  WithActivation(settings.activation, [args = rows, by = settings](auto value, auto /*slope*/) {
    ForEachColumnBlock(args, [&](int64_t first, int64_t end, Stretch s) {
      const Vec scale = s.Read(by.scale);
      const Vec shift = ReadOr(by.shift, s, 0);
      for (int64_t i = first; i < end; ++i) {
        Vec sum = MulAdd(s.Read(args.x.data + i * args.x.row), scale, shift);
        if (by.residual.data != nullptr) sum += s.Read(RowOf(by.residual, i));
        s.Write(args.y.data + i * args.y.row, value(sum));
      }
    });
  });
}

inline void ScaleShiftBackward(const RowArgs& rows, const ScaleShiftArgs& settings) {
  WithActivation(settings.activation, [args = rows, by = settings](auto /*value*/, auto slope) {
    ForEachColumnBlock(args, [&](int64_t first, int64_t end, Stretch s) {
      const Vec scale = s.Read(by.scale);
      const Vec shift = ReadOr(by.shift, s, 0);
      Vec of_scale{};
      Vec of_shift{};
      for (int64_t i = first; i < end; ++i) {
        const Vec x = s.Read(args.x.data + i * args.x.row);
        Vec sum = MulAdd(x, scale, shift);
        if (by.residual.data != nullptr) sum += s.Read(RowOf(by.residual, i));
        const Vec g = slope(sum, s.Read(args.dy.data + i * args.dy.row));
        EmitRow(RowOf(args.dx, i), args.accumulate, s, g * scale);
        EmitRow(RowOf(by.residual_gradient, i), by.accumulate_residual, s, g);
        of_scale = MulAdd(g, x, of_scale);
        of_shift += g;
      }
      EmitRow(by.scale_gradient, /*accumulate=*/true, s, of_scale);
      EmitRow(by.shift_gradient, /*accumulate=*/true, s, of_shift);
    });
  });
}

// In one pass. Each block's moments are exact, and are merged by the formula of Chan et al.
[[gnu::flatten]] inline void Moments(const RowArgs& rows, const MomentArgs& given) {
  constexpr int kBlock = 8;
  const RowArgs args = rows;
  const MomentArgs out = given;
  const auto merge = [&]<int kRows>(int64_t first) {
    const float share = static_cast<float>(kRows) / static_cast<float>(first + kRows);
    const float weight = share * static_cast<float>(first);
    ForEachStretch(args.columns, [&](Stretch s) {
      Vec x[kRows];
      Vec mean{};
      for (int i = 0; i < kRows; ++i) mean += x[i] = s.Read(args.x.data + (first + i) * args.x.row);
      mean *= 1.0F / kRows;
      const Vec before = s.Read(out.mean);
      const Vec gap = mean - before;
      Vec squares = gap * weight * gap;
      for (int i = 0; i < kRows; ++i) squares = MulAdd(x[i] - mean, x[i] - mean, squares);
      s.Write(out.mean, MulAdd(gap, Splat(share), before));
      s.Write(out.variance, s.Read(out.variance) + squares);
    });
  };
  for (int64_t j = 0; j < args.columns; ++j) out.mean[j] = out.variance[j] = 0;
  int64_t i = 0;
  for (; i + kBlock <= args.rows; i += kBlock) merge.operator()<kBlock>(i);
  for (; i < args.rows; ++i) merge.operator()<1>(i);
  for (int64_t j = 0; j < args.columns; ++j) out.variance[j] /= static_cast<float>(args.rows);
}

[[gnu::flatten]] inline void MomentsBackward(const RowArgs& rows, const MomentArgs& given) {
  const RowArgs args = rows;
  const MomentArgs of = given;
  const float share = 1 / static_cast<float>(args.rows);
  ForEachColumnBlock(args, [&](int64_t first, int64_t end, Stretch s) {
    const Vec mean = s.Read(of.mean);
    const Vec level = ReadOr(of.mean_gradient, s, 0) * share;
    const Vec slope = ReadOr(of.variance_gradient, s, 0) * (2 * share);
    for (int64_t i = first; i < end; ++i) {
      const Vec g = MulAdd(s.Read(args.x.data + i * args.x.row) - mean, slope, level);
      EmitFirst({args.dx.data, args.accumulate}, i * args.dx.row + s.first, g, s.count);
    }
  });
}

}  // namespace podring::kernels::PODRING_ISA

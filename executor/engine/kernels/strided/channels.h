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

// The hardware's prefetcher cannot follow that walk. So each of its steps fetches one vector of a
// later block, in the order of the addresses.
inline void FetchAhead(Matrix m, int64_t first, int64_t end, int64_t i, Stretch s) {
  constexpr int64_t kLead = 512;
  if (m.data == nullptr) return;
  __builtin_prefetch(RowOf(m, end) + kLead + s.first * (end - first) + (i - first) * kLanes);
}

inline void ScaleShift(const RowArgs& rows, const ScaleShiftArgs& settings) {
  WithActivation(settings.activation, [args = rows, by = settings](auto value, auto /*slope*/) {
    ForEachColumnBlock(args, [&](int64_t first, int64_t end, Stretch s) {
      const Vec scale = s.Read(by.scale);
      const Vec shift = ReadOr(by.shift, s, 0);
      for (int64_t i = first; i < end; ++i) {
        FetchAhead(args.x, first, end, i, s);
        Vec sum = MulAdd(s.Read(args.x.data + i * args.x.row), scale, shift);
        if (by.residual.data != nullptr) sum += s.Read(RowOf(by.residual, i));
        s.Write(args.y.data + i * args.y.row, value(sum));
      }
    });
  });
}

inline void ScaleShiftSpanBackward(const RowArgs& rows, const ScaleShiftArgs& settings) {
  WithActivation(settings.activation, [args = rows, by = settings](auto /*value*/, auto slope) {
    ForEachColumnBlock(args, [&](int64_t first, int64_t end, Stretch s) {
      const Vec scale = s.Read(by.scale);
      const Vec shift = ReadOr(by.shift, s, 0);
      Vec of_scale{};
      Vec of_shift{};
      for (int64_t i = first; i < end; ++i) {
        FetchAhead(args.x, first, end, i, s);
        FetchAhead(args.dx, first, end, i, s);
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

// The sums over short spans of rows are added as doubles. Batch norm takes the difference of the
// two sums, which would magnify any rounding that had built up.
inline void ScaleShiftBackward(const RowArgs& args, const ScaleShiftArgs& by) {
  constexpr int64_t kSpan = 256;
  constexpr int64_t kWidth = 1024;
  if (args.rows <= kSpan) return ScaleShiftSpanBackward(args, by);
  for (int64_t left = 0; left < args.columns; left += kWidth) {
    const int64_t width = Min(kWidth, args.columns - left);
    double totals[2][kWidth] = {};
    float sums[2][kWidth] = {};
    for (int64_t top = 0; top < args.rows; top += kSpan) {
      ScaleShiftSpanBackward({.rows = Min(kSpan, args.rows - top),
                              .columns = width,
                              .x = Shifted(args.x, top, left),
                              .y = {},
                              .dy = Shifted(args.dy, top, left),
                              .dx = Shifted(args.dx, top, left),
                              .accumulate = args.accumulate},
                             {.activation = by.activation,
                              .scale = by.scale + left,
                              .shift = by.shift != nullptr ? by.shift + left : nullptr,
                              .scale_gradient = sums[0],
                              .shift_gradient = sums[1],
                              .residual = Shifted(by.residual, top, left),
                              .residual_gradient = Shifted(by.residual_gradient, top, left),
                              .accumulate_residual = by.accumulate_residual});
      for (int64_t j = 0; j < width; ++j) {
        totals[0][j] += sums[0][j];
        totals[1][j] += sums[1][j];
        sums[0][j] = sums[1][j] = 0;
      }
    }
    const auto emit = [&](float* gradient, const double* total) {
      if (gradient == nullptr) return;
      for (int64_t j = 0; j < width; ++j) gradient[left + j] += static_cast<float>(total[j]);
    };
    emit(by.scale_gradient, totals[0]);
    emit(by.shift_gradient, totals[1]);
  }
}

// Takes kRows more rows into the means and squared deviations of the `seen` rows before them, by
// the formula of Chan et al.
template <int kRows>
[[gnu::always_inline]] inline void MergeRows(Matrix rows, int64_t seen, int64_t columns,
                                             float* means, float* squares) {
  const float share = static_cast<float>(kRows) / static_cast<float>(seen + kRows);
  const float weight = share * static_cast<float>(seen);
  ForEachStretch(columns, [&](Stretch s) {
    Vec x[kRows];
    Vec mean{};
    for (int i = 0; i < kRows; ++i) mean += x[i] = s.Read(rows.data + (seen + i) * rows.row);
    mean *= 1.0F / kRows;
    const Vec before = Load(means + s.first);
    const Vec gap = mean - before;
    Vec sum = gap * weight * gap;
    for (int i = 0; i < kRows; ++i) sum = MulAdd(x[i] - mean, x[i] - mean, sum);
    Store(means + s.first, MulAdd(gap, Splat(share), before));
    Store(squares + s.first, Load(squares + s.first) + sum);
  });
}

// In one pass. Short spans of rows are merged as doubles, so that rounding does not build up.
[[gnu::flatten]] inline void Moments(const RowArgs& args, const MomentArgs& out) {
  constexpr int kBlock = 8;
  constexpr int64_t kSpan = 16 * kBlock;
  constexpr int64_t kWidth = 256;
  for (int64_t left = 0; left < args.columns; left += kWidth) {
    const int64_t width = Min(kWidth, args.columns - left);
    double means[kWidth] = {};
    double squares[kWidth] = {};
    for (int64_t top = 0; top < args.rows; top += kSpan) {
      const Matrix span = Shifted(args.x, top, left);
      const int64_t rows = Min(kSpan, args.rows - top);
      float own_means[kWidth] = {};
      float own_squares[kWidth] = {};
      int64_t i = 0;
      for (; i + kBlock <= rows; i += kBlock)
        MergeRows<kBlock>(span, i, width, own_means, own_squares);
      for (; i < rows; ++i) MergeRows<1>(span, i, width, own_means, own_squares);
      const double share = static_cast<double>(rows) / static_cast<double>(top + rows);
      for (int64_t j = 0; j < width; ++j) {
        const double gap = own_means[j] - means[j];
        means[j] += gap * share;
        squares[j] += own_squares[j] + gap * gap * share * static_cast<double>(top);
      }
    }
    for (int64_t j = 0; j < width; ++j) {
      out.mean[left + j] = static_cast<float>(means[j]);
      out.variance[left + j] = static_cast<float>(squares[j] / static_cast<double>(args.rows));
    }
  }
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
      FetchAhead(args.x, first, end, i, s);
      FetchAhead(args.dx, first, end, i, s);
      const Vec g = MulAdd(s.Read(args.x.data + i * args.x.row) - mean, slope, level);
      EmitFirst({args.dx.data, args.accumulate}, i * args.dx.row + s.first, g, s.count);
    }
  });
}

}  // namespace podring::kernels::PODRING_ISA

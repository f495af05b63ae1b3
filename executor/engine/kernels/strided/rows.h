// Norms, softmax and cross-entropy, a row at a time. Backward computes a row's statistics again.
#pragma once

#include "executor/engine/kernels/activation.h"
#include "executor/engine/kernels/strided/matrix.h"

namespace podring::kernels::PODRING_ISA {

// A row with its mean taken away, if the norm centers, and scaled to a mean square of 1.
class NormalizedRow {
 public:
  NormalizedRow(const float* x, int64_t n, const NormArgs& norm)
      : x_(x), mean_(norm.centers ? SumOfRow(x, n) / n : 0) {
    const float squares = SumOf(n, [&](Stretch s) {
      const Vec centered = s.Read(x) - mean_;
      return centered * centered;
    });
    scale_ = 1 / __builtin_sqrtf(squares / n + norm.epsilon);
  }

  Vec operator[](Stretch s) const { return (s.Read(x_) - mean_) * scale_; }
  float scale() const { return scale_; }

 private:
  const float* x_;
  float mean_;
  float scale_;
};

inline void Normalize(const RowArgs& args, const NormArgs& settings) {
  const NormArgs norm = settings;
  for (int64_t i = 0; i < args.rows; ++i) {
    const NormalizedRow x(RowOf(args.x, i), args.columns, norm);
    float* y = RowOf(args.y, i);
    ForEachStretch(args.columns, [&](Stretch s) {
      s.Write(y, MulAdd(x[s], ReadOr(norm.weight, s, 1), ReadOr(norm.bias, s, 0)));
    });
  }
}

inline void NormalizeBackward(const RowArgs& args, const NormArgs& settings) {
  const NormArgs norm = settings;
  const int64_t n = args.columns;
  const bool accumulate = args.accumulate;
  for (int64_t i = 0; i < args.rows; ++i) {
    const NormalizedRow x(RowOf(args.x, i), n, norm);
    const float* dy = RowOf(args.dy, i);
    float* dx = RowOf(args.dx, i);
    const auto weighted = [&](Stretch s) { return s.Read(dy) * ReadOr(norm.weight, s, 1); };
    const float mean = norm.centers ? SumOf(n, weighted) / n : 0;
    const float along = SumOf(n, [&](Stretch s) { return weighted(s) * x[s]; }) / n;
    ForEachStretch(n, [&](Stretch s) {
      const Vec g = s.Read(dy);
      const Vec normalized = x[s];
      EmitRow(dx, accumulate, s, (weighted(s) - mean - normalized * along) * x.scale());
      EmitRow(norm.weight_gradient, /*accumulate=*/true, s, g * normalized);
      EmitRow(norm.bias_gradient, /*accumulate=*/true, s, g);
    });
  }
}

inline float MaxOfRow(const float* x, int64_t n) {
  const Vec lanes = Fold(n, -kInfinity, [&](Stretch s) { return s.Read(x); }, Max);
  float most = lanes[0];
  for (int lane = 1; lane < kLanes; ++lane) most = lanes[lane] > most ? lanes[lane] : most;
  return most;
}

inline float LogSumExp(const float* x, int64_t n, float most) {
  return __builtin_logf(SumOf(n, [&](Stretch s) { return Exp(s.Read(x) - most); }));
}

inline void Softmax(const RowArgs& args, bool logarithm) {
  const int64_t n = args.columns;
  for (int64_t i = 0; i < args.rows; ++i) {
    const float* x = RowOf(args.x, i);
    float* y = RowOf(args.y, i);
    const float most = MaxOfRow(x, n);
    if (logarithm) {
      const float log_sum = LogSumExp(x, n, most);
      ForEachStretch(n, [&](Stretch s) { s.Write(y, s.Read(x) - most - log_sum); });
      continue;
    }
    ForEachStretch(n, [&](Stretch s) { s.Write(y, Exp(s.Read(x) - most)); });
    const float factor = 1 / SumOfRow(y, n);
    ForEachStretch(n, [&](Stretch s) { s.Write(y, s.Read(y) * factor); });
  }
}

inline void SoftmaxBackward(const RowArgs& args, bool logarithm) {
  const int64_t n = args.columns;
  for (int64_t i = 0; i < args.rows; ++i) {
    const float* y = RowOf(args.y, i);
    const float* dy = RowOf(args.dy, i);
    float* dx = RowOf(args.dx, i);
    const float sum =
        logarithm ? SumOfRow(dy, n) : SumOf(n, [&](Stretch s) { return s.Read(dy) * s.Read(y); });
    ForEachStretch(n, [&](Stretch s) {
      const Vec g = s.Read(dy);
      EmitRow(dx, args.accumulate, s, logarithm ? g - Exp(s.Read(y)) * sum : s.Read(y) * (g - sum));
    });
  }
}

inline void CrossEntropy(const RowArgs& args, const CrossEntropyArgs& loss) {
  const int64_t n = args.columns;
  for (int64_t i = 0; i < args.rows; ++i) {
    const float* x = RowOf(args.x, i);
    const float target = *RowOf(loss.targets, i);
    float& y = *RowOf(args.y, i) = 0;
    if (target == loss.ignored) continue;
    const float most = MaxOfRow(x, n);
    const float log_sum = LogSumExp(x, n, most);
    *RowOf(loss.log_sums, i) = most + log_sum;
    y = most - x[static_cast<int64_t>(target)] + log_sum;
    if (loss.smoothing > 0) y += loss.smoothing * (most - SumOfRow(x, n) / n + log_sum - y);
  }
}

inline void CrossEntropyBackward(const RowArgs& args, const CrossEntropyArgs& loss) {
  const int64_t n = args.columns;
  const bool accumulate = args.accumulate;
  const float floor = loss.smoothing / n;
  for (int64_t i = 0; i < args.rows; ++i) {
    const float* x = RowOf(args.x, i);
    float* dx = RowOf(args.dx, i);
    const float target = *RowOf(loss.targets, i);
    if (target == loss.ignored) {
      ForEachStretch(n, [&](Stretch s) { EmitRow(dx, accumulate, s, Vec{}); });
      continue;
    }
    const float g = *RowOf(args.dy, i);
    const float log_sum = *RowOf(loss.log_sums, i);
    ForEachStretch(
        n, [&](Stretch s) { EmitRow(dx, accumulate, s, (Exp(s.Read(x) - log_sum) - floor) * g); });
    dx[static_cast<int64_t>(target)] -= (1 - loss.smoothing) * g;
  }
}

}  // namespace podring::kernels::PODRING_ISA

// Winograd's F(2, 3) and F(4, 3) along one axis, as in Lavin and Gray, "Fast Algorithms for
// Convolutional Neural Networks". The products of the weights' terms and the input's give Results.
#pragma once

#include "executor/engine/kernels/vector.h"

namespace podring::kernels::PODRING_ISA {

template <int kSize>
struct Line {
  Vec v[kSize];

  Vec operator[](int i) const { return v[i]; }
};

template <int kTile>
struct Axis;

// At the points 0, 1, -1 and infinity.
template <>
struct Axis<2> {
  static Line<4> WeightTerms(Line<3> g) {
    return {g[0], (g[0] + g[2] + g[1]) * 0.5F, (g[0] + g[2] - g[1]) * 0.5F, g[2]};
  }
  static Line<4> InputTerms(Line<4> d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  }
  static Line<2> Results(Line<4> m) { return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]}; }

  static Line<3> WeightTermsAdjoint(Line<4> t) {
    return {t[0] + (t[1] + t[2]) * 0.5F, (t[1] - t[2]) * 0.5F, t[3] + (t[1] + t[2]) * 0.5F};
  }
  static Line<4> ResultsAdjoint(Line<2> y) { return {y[0], y[0] + y[1], y[0] - y[1], -y[1]}; }
};

// At 0, a, -a, b, -b and infinity. These have half the rounding error of the usual 1 and 2, and
// their powers are exact.
template <>
struct Axis<4> {
  static constexpr float kA = 0.625F;
  static constexpr float kB = 1.5F;
  static constexpr float kA2 = kA * kA;
  static constexpr float kB2 = kB * kB;
  // One over the product of a point's distances from the others.
  static constexpr float kAtZero = 1 / (kA2 * kB2);
  static constexpr float kAtA = 1 / (2 * kA2 * (kA2 - kB2));
  static constexpr float kAtB = 1 / (2 * kB2 * (kB2 - kA2));

  static Vec Plus(Vec x, float factor, Vec y) { return MulAdd(Splat(factor), y, x); }

  static Line<6> WeightTerms(Line<3> g) {
    const Vec even_a = Plus(g[0], kA2, g[2]);
    const Vec even_b = Plus(g[0], kB2, g[2]);
    return {g[0] * kAtZero,
            Plus(even_a, kA, g[1]) * kAtA,
            Plus(even_a, -kA, g[1]) * kAtA,
            Plus(even_b, kB, g[1]) * kAtB,
            Plus(even_b, -kB, g[1]) * kAtB,
            g[2]};
  }
  static Line<6> InputTerms(Line<6> d) {
    const Vec even_a = Plus(d[4], -kB2, d[2]);
    const Vec odd_a = Plus(d[3], -kB2, d[1]);
    const Vec even_b = Plus(d[4], -kA2, d[2]);
    const Vec odd_b = Plus(d[3], -kA2, d[1]);
    return {Plus(even_a, -kA2, Plus(d[2], -kB2, d[0])),
            Plus(even_a, kA, odd_a),
            Plus(even_a, -kA, odd_a),
            Plus(even_b, kB, odd_b),
            Plus(even_b, -kB, odd_b),
            Plus(Plus(d[5], -kB2, d[3]), -kA2, odd_a)};
  }
  static Line<4> Results(Line<6> m) {
    const Vec even_a = m[1] + m[2];
    const Vec odd_a = m[1] - m[2];
    const Vec even_b = m[3] + m[4];
    const Vec odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, Plus(odd_a * kA, kB, odd_b), Plus(even_a * kA2, kB2, even_b),
            Plus(Plus(m[5], kA2 * kA, odd_a), kB2 * kB, odd_b)};
  }

  static Line<3> WeightTermsAdjoint(Line<6> t) {
    const Vec even_a = (t[1] + t[2]) * kAtA;
    const Vec even_b = (t[3] + t[4]) * kAtB;
    return {Plus(even_a + even_b, kAtZero, t[0]),
            Plus((t[1] - t[2]) * (kA * kAtA), kB * kAtB, t[3] - t[4]),
            Plus(Plus(t[5], kA2, even_a), kB2, even_b)};
  }
  static Line<6> InputTermsAdjoint(Line<6> t) {
    const Vec even_a = t[1] + t[2];
    const Vec odd_a = Plus(t[5] * -kA2, kA, t[1] - t[2]);
    const Vec even_b = t[3] + t[4];
    const Vec odd_b = (t[3] - t[4]) * kB;
    return {t[0] * (kA2 * kB2),
            Plus(odd_a * -kB2, -kA2, odd_b),
            Plus(Plus(t[0] * -(kA2 + kB2), -kB2, even_a), -kA2, even_b),
            Plus(odd_a + odd_b, -kB2, t[5]),
            t[0] + even_a + even_b,
            t[5]};
  }
  static Line<6> ResultsAdjoint(Line<4> y) {
    const Vec even_a = Plus(y[0], kA2, y[2]);
    const Vec odd_a = Plus(y[1], kA2, y[3]);
    const Vec even_b = Plus(y[0], kB2, y[2]);
    const Vec odd_b = Plus(y[1], kB2, y[3]);
    return {y[0],
            Plus(even_a, kA, odd_a),
            Plus(even_a, -kA, odd_a),
            Plus(even_b, kB, odd_b),
            Plus(even_b, -kB, odd_b),
            y[3]};
  }
};

// Applies `kTransform` to the rows of the square of read(y, x), and then to the columns of the
// result, and hands each value to write(y, x, value).
template <int kFrom, int kTo, Line<kTo> (*kTransform)(Line<kFrom>), typename Read, typename Write>
[[gnu::always_inline]] inline void TransformSquare(const Read& read, const Write& write) {
  Line<kTo> rows[kFrom];
#pragma GCC unroll 6
  for (int y = 0; y < kFrom; ++y) {
    Line<kFrom> row;
#pragma GCC unroll 6
    for (int x = 0; x < kFrom; ++x) row.v[x] = read(y, x);
    rows[y] = kTransform(row);
  }
#pragma GCC unroll 6
  for (int x = 0; x < kTo; ++x) {
    Line<kFrom> column;
#pragma GCC unroll 6
    for (int y = 0; y < kFrom; ++y) column.v[y] = rows[y][x];
    const Line<kTo> result = kTransform(column);
#pragma GCC unroll 6
    for (int y = 0; y < kTo; ++y) write(y, x, result[y]);
  }
}

}  // namespace podring::kernels::PODRING_ISA

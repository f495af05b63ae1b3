// The softmax of attention with its masks and dropout, for one vector of queries at a time.
#pragma once

#include "executor/engine/kernels/activation.h"
#include "executor/engine/kernels/strided/matrix.h"

namespace podring::kernels::PODRING_ISA {

// Turns the scores of some queries into exponentials, and returns what makes those add up to 1.
// A query that sees no key gets zeros, as in scaled_dot_product_attention.
inline Vec ExponentiateScores(const AttentionArgs args, Stretch queries) {
  float* scores = args.scores + queries.first;
  const auto read = [&](Matrix m, int64_t key) {
    return m.column == 0 ? Splat(m.data[key * m.row]) : queries.Read(m.data + key * m.row);
  };
  const int64_t seen_by_all = args.diagonal + queries.first;
  Vec most = Splat(-kInfinity);
  for (int64_t key = 0; key < args.keys; ++key) {
    Vec score = KeepValid(Load(scores + key * kQueryTile), static_cast<int>(queries.count));
    if (args.bias.data != nullptr) score += read(args.bias, key);
    if (args.mask.data != nullptr) score = read(args.mask, key) != 0 ? Splat(args.fill) : score;
    if (key > seen_by_all) {
      score = LaneNumbers() < static_cast<int>(key - seen_by_all) ? Splat(-kInfinity) : score;
    }
    Store(scores + key * kQueryTile, score);
    most = Max(most, score);
  }
  most = most == -kInfinity ? Vec{} : most;
  Vec sum{};
  for (int64_t key = 0; key < args.keys; ++key) {
    const Vec power = Exp(Load(scores + key * kQueryTile) - most);
    Store(scores + key * kQueryTile, power);
    sum += power;
  }
  return sum == 0 ? Vec{} : 1 / sum;
}

inline Vec WeightFactors(const AttentionArgs& args, Stretch queries, int64_t key) {
  if (args.dropout.threshold == 0) return Splat(1);
  return DropoutFactors(args.dropout, args.unit + queries.first * args.units_per_query + key,
                        args.units_per_query);
}

inline void Attend(const AttentionArgs& given) {
  const AttentionArgs args = given;  // A copy, which no store can change.
  ForEachStretch(args.queries, [&](Stretch queries) {
    const Vec normalizer = ExponentiateScores(args, queries);
    for (int64_t key = 0; key < args.keys; ++key) {
      float* at = args.scores + key * kQueryTile + queries.first;
      Store(at, Load(at) * normalizer * WeightFactors(args, queries, key));
    }
  });
}

inline void AttendBackward(const AttentionArgs& given, float* gradient) {
  const AttentionArgs args = given;
  // A filled score has no gradient. That follows by itself if its weight is 0.
  const bool stops_gradient = args.mask.data != nullptr && args.fill != -kInfinity;
  ForEachStretch(args.queries, [&](Stretch queries) {
    const Vec normalizer = ExponentiateScores(args, queries);
    float* weights = args.scores + queries.first;
    float* slopes = gradient + queries.first;
    Vec sum{};
    for (int64_t key = 0, at = 0; key < args.keys; ++key, at += kQueryTile) {
      const Vec weight = Load(weights + at) * normalizer;
      const Vec factor = WeightFactors(args, queries, key);
      const Vec term = Load(slopes + at) * factor * weight;
      sum += term;
      Store(slopes + at, term);
      Store(weights + at, factor == 0 ? -weight : weight);  // The sign remembers the draw.
    }
    for (int64_t key = 0, at = 0; key < args.keys; ++key, at += kQueryTile) {
      const Vec weight = Load(weights + at);
      Vec slope = MulAdd(-Max(weight, -weight), sum, Load(slopes + at));
      if (stops_gradient) {
        const float* mask = RowOf(args.mask, key);
        slope = (args.mask.column == 0 ? Splat(*mask) : queries.Read(mask)) != 0 ? Vec{} : slope;
      }
      Store(slopes + at, slope);
      Store(weights + at, Relu(weight) * args.dropout.scale);
    }
  });
}

}  // namespace podring::kernels::PODRING_ISA

// Reading and updating single rows of embedding tables.
#pragma once

#include "executor/engine/kernels/optimizers.h"

namespace podring::kernels::PODRING_ISA {

// Rows come from main memory, so this many are on their way at any time.
inline constexpr int64_t kRowsAhead = 12;
// Steps are replayed on this many floats at a time, which stay in the first-level cache.
inline constexpr int64_t kReplayedFloats = 256;

inline Optimized Advanced(Optimized arrays, int64_t floats) {
  const auto moved = [&](float* array) { return array != nullptr ? array + floats : nullptr; };
  return {
      .weights = moved(arrays.weights), .mean = moved(arrays.mean), .square = moved(arrays.square)};
}

inline void PrefetchRow(const Embeddings& table, int64_t row, bool with_moments) {
  // The hardware follows a longer row by itself.
  const int64_t floats = Min(table.dim, 8 * kLineFloats);
  const auto fetch = [&](const float* array) {
    if (array == nullptr) return;
    const float* first = array + row * table.dim;
    for (int64_t i = 0; i < floats; i += kLineFloats) __builtin_prefetch(first + i);
    __builtin_prefetch(first + floats - 1);
  };
  fetch(table.rows.weights);
  if (table.stamps != nullptr) __builtin_prefetch(table.stamps + row);
  if (!with_moments) return;
  fetch(table.rows.mean);
  fetch(table.rows.square);
}

inline int StampOf(const Embeddings& table, int64_t row) {
  return static_cast<int>(table.stamps[row]);
}

// A moment of `to` may be null, if it is not wanted.
[[gnu::flatten]] inline void SkipIdleSteps(const IdleSteps& idle, Optimized from, int64_t floats,
                                           Optimized to) {
  const auto number = [](double value) { return Splat(static_cast<float>(value)); };
  ForEachStretch(floats, [&](Stretch at) {
    const Vec w = at.Read(from.weights);
    const Vec m = from.mean != nullptr ? at.Read(from.mean) : Vec{};
    const Vec v = from.square != nullptr ? at.Read(from.square) : Vec{};
    Vec drift = {};
    if (idle.root != 0) {
      const Vec s = Sqrt(v) * number(idle.root);
      const Vec inverse = 1 / (s + number(idle.epsilon));
      const Vec z = s * inverse;
      for (int n = kIdleTerms; n-- > 0;) drift = MulAdd(drift, z, number(idle.series[n]));
      drift *= m * inverse;
    }
    at.Write(to.weights, MulAdd(number(idle.ww), w - drift, number(idle.wm) * m));
    if (to.mean != nullptr) at.Write(to.mean, MulAdd(number(idle.mw), w, number(idle.mm) * m));
    if (to.square != nullptr) at.Write(to.square, number(idle.vv) * v);
  });
}

// Whether the closed form holds from this stamp on. Without momentum the series does not matter.
inline bool CanSkip(const RowRule& rule, int stamp, Optimized rows, int64_t floats) {
  if (rule.idle == nullptr) return false;
  if (rule.idle[stamp].exact) return true;
  for (int64_t i = 0; i < floats; ++i) {
    if (rows.mean[i] != 0) return false;
  }
  return true;
}

// Replays steps one by one until the closed form holds, if it ever does.
inline void CatchUp(const RowRule& rule, int stamp, Optimized rows, int64_t floats) {
  for (; stamp < rule.steps; ++stamp) {
    if (CanSkip(rule, stamp, rows, floats))
      return SkipIdleSteps(rule.idle[stamp], rows, floats, rows);
    UpdateBy(rule.history[stamp], [](Stretch) { return Vec{}; }, floats, rows);
  }
}

inline void CatchUpInPlace(const Embeddings& table, int stamp, int64_t first, int64_t floats) {
  for (int64_t i = 0; i < floats; i += kReplayedFloats) {
    CatchUp(*table.rule, stamp, Advanced(table.rows, first + i), Min(kReplayedFloats, floats - i));
  }
}

inline void CopyFloats(const float* from, int64_t floats, float* to) {
  ForEachStretch(floats, [&](Stretch at) { at.Write(to, at.Read(from)); });
}

inline void ReadCurrent(const Embeddings& table, int stamp, int64_t first, int64_t floats,
                        float* out) {
  const RowRule& rule = *table.rule;
  const Optimized rows = Advanced(table.rows, first);
  if (stamp == rule.steps) return CopyFloats(rows.weights, floats, out);
  if (CanSkip(rule, stamp, rows, floats)) {
    return SkipIdleSteps(rule.idle[stamp], rows, floats, {.weights = out});
  }
  float mean[kReplayedFloats];
  float square[kReplayedFloats];
  for (int64_t i = 0; i < floats; i += kReplayedFloats) {
    const int64_t count = Min(kReplayedFloats, floats - i);
    const auto copy = [&](const float* array, float* to) -> float* {
      if (array == nullptr) return nullptr;
      CopyFloats(array + i, count, to);
      return to;
    };
    CatchUp(rule, stamp,
            {.weights = copy(rows.weights, out + i),
             .mean = copy(rows.mean, mean),
             .square = copy(rows.square, square)},
            count);
  }
}

inline void AddScaled(const float* from, float factor, int64_t floats, float* to) {
  ForEachStretch(
      floats, [&](Stretch at) { at.Write(to, MulAdd(Splat(factor), at.Read(from), at.Read(to))); });
}

inline void GatherRows(const GatherArgs& args) {
  const Embeddings& table = *args.table;
  const int64_t dim = table.dim;
  const bool lags = table.stamps != nullptr;
  const bool pools = args.length > 1 || args.factors != nullptr;
  float current[kReplayedFloats];
  for (int64_t bag = 0, i = 0; bag < args.bags; ++bag) {
    float* out = args.out + bag * dim;
    if (pools || args.ids[i] < 0) ForEachStretch(dim, [&](Stretch at) { at.Write(out, Vec{}); });
    for (const int64_t end = i + args.length; i < end; ++i) {
      if (i + kRowsAhead < args.upcoming && args.ids[i + kRowsAhead] >= 0) {
        PrefetchRow(table, args.ids[i + kRowsAhead], lags);
      }
      const int64_t id = args.ids[i];
      if (id < 0) continue;
      const float* row = table.rows.weights + id * dim;
      if (!pools) {
        lags ? ReadCurrent(table, StampOf(table, id), id * dim, dim, out)
             : CopyFloats(row, dim, out);
        continue;
      }
      for (int64_t first = 0; first < dim; first += kReplayedFloats) {
        const int64_t count = Min(kReplayedFloats, dim - first);
        if (lags) ReadCurrent(table, StampOf(table, id), id * dim + first, count, current);
        AddScaled(lags ? current : row + first, args.factors != nullptr ? args.factors[i] : 1,
                  count, out + first);
      }
    }
  }
}

inline void ScatterRows(const ScatterArgs& args) {
  for (int64_t bag = 0, i = 0; bag < args.bags; ++bag) {
    for (const int64_t end = i + args.length; i < end; ++i) {
      if (args.targets[i] == nullptr) continue;
      AddScaled(args.gradients + bag * args.dim, args.factors != nullptr ? args.factors[i] : 1,
                args.dim, args.targets[i]);
    }
  }
}

inline void UpdateRows(const UpdateRowsArgs& args) {
  struct Row {
    const Embeddings& table;
    int64_t number;
  };
  const auto row_at = [&](int64_t i) {
    uint64_t key = 0;
    __builtin_memcpy(&key, args.gradients + args.offsets[i], sizeof key);
    return Row{args.tables[key >> kRowBits], static_cast<int64_t>(key % (1ULL << kRowBits))};
  };
  for (int64_t i = 0; i < args.count; ++i) {
    if (i + kRowsAhead < args.count) {
      const Row upcoming = row_at(i + kRowsAhead);
      PrefetchRow(upcoming.table, upcoming.number, /*with_moments=*/true);
    }
    const auto [table, row] = row_at(i);
    if (table.stamps != nullptr) {
      CatchUpInPlace(table, StampOf(table, row), row * table.dim, table.dim);
      table.stamps[row] = static_cast<float>(table.rule->steps + 1);
    }
    Update(table.rule->now, args.gradients + args.offsets[i] + kRowKeyFloats, table.dim,
           Advanced(table.rows, row * table.dim));
  }
}

}  // namespace podring::kernels::PODRING_ISA

// Reading and updating single rows of embedding tables.
#pragma once

#include <type_traits>

#include "executor/engine/kernels/optimizers.h"

namespace podring::kernels::PODRING_ISA {

// Rows come from main memory, so this many are on their way at any time.
inline constexpr int64_t kRowsAhead = 16;
// Steps are replayed on this many floats at a time, which stay in the first-level cache.
inline constexpr int64_t kReplayedFloats = 256;

inline Optimized Advanced(Optimized arrays, int64_t floats) {
  const auto moved = [&](float* array) { return array != nullptr ? array + floats : nullptr; };
  return {
      .weights = moved(arrays.weights), .mean = moved(arrays.mean), .square = moved(arrays.square)};
}

// Calls `use` with the size of a row, as a constant if it is a usual one, so that its loops unroll.
[[gnu::always_inline]] inline void WithDim(int64_t dim, const auto& use) {
  if (dim == 8) return use(std::integral_constant<int64_t, 8>());
  if (dim == 16) return use(std::integral_constant<int64_t, 16>());
  if (dim == 32) return use(std::integral_constant<int64_t, 32>());
  use(dim);
}

[[gnu::always_inline]] inline void PrefetchRow(const Embeddings& table, int64_t dim, int64_t row,
                                               bool with_moments) {
  // The hardware follows a longer row by itself.
  const int64_t floats = Min(dim, 8 * kLineFloats);
  const auto fetch = [&](const float* array) {
    if (array == nullptr) return;
    const float* first = array + row * dim;
    for (int64_t i = 0; i < floats; i += kLineFloats) __builtin_prefetch(first + i);
    if (dim % kLineFloats != 0 && kLineFloats % dim != 0) __builtin_prefetch(first + floats - 1);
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

// It takes the same way for any stamp, which a branch could not foresee.
[[gnu::always_inline]] inline Moving AfterIdleSteps(const IdleSteps& idle, bool has_series,
                                                    Moving x) {
  Vec drift = {};
  if (has_series) {
    const Vec s = Sqrt(x.square) * idle.root;
    const Vec inverse = 1 / (s + idle.epsilon);
    const Vec z = s * inverse;
    Vec odd = {};
#pragma GCC unroll 6
    for (int n = kIdleTerms; (n -= 2) >= 0;) {
      drift = MulAdd(drift, z * z, Splat(idle.series[n]));
      odd = MulAdd(odd, z * z, Splat(idle.series[n + 1]));
    }
    drift = MulAdd(odd, z, drift) * (x.mean * inverse);
  }
  return {.weight = MulAdd(Splat(idle.ww), x.weight - drift, idle.wm * x.mean),
          .mean = MulAdd(Splat(idle.mw), x.weight, idle.mm * x.mean),
          .square = idle.vv * x.square};
}

// A moment of `to` may be null, if it is not wanted.
[[gnu::always_inline]] inline void SkipIdleSteps(const RowRule& rule, int stamp, Optimized from,
                                                 int64_t floats, Optimized to) {
  ForEachStretch(floats, [&](Stretch at) {
    AfterIdleSteps(rule.idle[stamp], rule.now.kind == UpdateArgs::kAdam, Moving::Read(from, at))
        .Write(to, at);
  });
}

// Whether the closed form holds from this stamp on. Without momentum the series does not matter.
[[gnu::always_inline]] inline bool CanSkip(const RowRule& rule, int stamp, Optimized rows,
                                           int64_t floats) {
  if (rule.idle == nullptr) return false;
  if (rule.idle[stamp].exact) return true;
  IntVec moves = {};
  ForEachStretch(floats, [&](Stretch at) { moves |= at.Read(rows.mean) != 0; });
  return LaneSum(__builtin_convertvector(moves, Vec)) == 0;
}

// Replays steps one by one until the closed form holds, if it ever does.
[[gnu::noinline]] inline void CatchUp(const RowRule& rule, int stamp, Optimized rows,
                                      int64_t floats) {
  for (; stamp < rule.steps; ++stamp) {
    if (CanSkip(rule, stamp, rows, floats)) return SkipIdleSteps(rule, stamp, rows, floats, rows);
    UpdateBy(rule.history[stamp], [](Stretch) { return Vec{}; }, floats, rows);
  }
}

inline void CatchUpInPlace(const Embeddings& table, int stamp, int64_t first, int64_t floats) {
  for (int64_t i = 0; i < floats; i += kReplayedFloats) {
    CatchUp(*table.rule, stamp, Advanced(table.rows, first + i), Min(kReplayedFloats, floats - i));
  }
}

[[gnu::always_inline]] inline void CopyFloats(const float* from, int64_t floats, float* to) {
  ForEachStretch(floats, [&](Stretch at) { at.Write(to, at.Read(from)); });
}

[[gnu::noinline]] inline void ReadReplayed(const RowRule& rule, int stamp, Optimized rows,
                                           int64_t floats, float* out) {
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

[[gnu::always_inline]] inline void ReadCurrent(const Embeddings& table, int stamp, int64_t first,
                                               int64_t floats, float* out) {
  const RowRule& rule = *table.rule;
  const Optimized rows = Advanced(table.rows, first);
  CanSkip(rule, stamp, rows, floats) ? SkipIdleSteps(rule, stamp, rows, floats, {.weights = out})
                                     : ReadReplayed(rule, stamp, rows, floats, out);
}

[[gnu::always_inline]] inline void AddScaled(const float* from, float factor, int64_t floats,
                                             float* to) {
  ForEachStretch(
      floats, [&](Stretch at) { at.Write(to, MulAdd(Splat(factor), at.Read(from), at.Read(to))); });
}

// Each loop below works on copies of its arguments, which its stores cannot alias.

[[gnu::flatten]] inline void GatherRows(const GatherArgs& given) {
  const GatherArgs args = given;
  const Embeddings table = *args.table;
  const bool lags = table.stamps != nullptr;
  WithDim(table.dim, [&](const auto dim) {
    const auto fetch_ahead = [&](int64_t i) {
      if (i + kRowsAhead < args.upcoming && args.ids[i + kRowsAhead] >= 0)
        PrefetchRow(table, dim, args.ids[i + kRowsAhead], lags);
    };
    const bool pools = args.length > 1 || args.factors != nullptr;
    float current[kReplayedFloats];
    for (int64_t bag = 0, i = 0; bag < args.bags; ++bag) {
      float* out = args.out + bag * dim;
      if (!pools && args.ids[i] >= 0) {
        fetch_ahead(i);
        const int64_t id = args.ids[i++];
        lags ? ReadCurrent(table, StampOf(table, id), id * dim, dim, out)
             : CopyFloats(table.rows.weights + id * dim, dim, out);
        continue;
      }
      ForEachStretch(dim, [&](Stretch at) { at.Write(out, Vec{}); });
      for (const int64_t end = i + args.length; i < end; ++i) {
        fetch_ahead(i);
        const int64_t id = args.ids[i];
        for (int64_t first = 0; first < dim && id >= 0; first += kReplayedFloats) {
          const int64_t count = Min(kReplayedFloats, dim - first);
          if (lags) ReadCurrent(table, StampOf(table, id), id * dim + first, count, current);
          AddScaled(lags ? current : table.rows.weights + id * dim + first,
                    args.factors != nullptr ? args.factors[i] : 1, count, out + first);
        }
      }
    }
  });
}

[[gnu::flatten]] inline void ScatterRows(const ScatterArgs& given) {
  const ScatterArgs args = given;
  WithDim(args.dim, [&](const auto dim) {
    for (int64_t bag = 0, i = 0; bag < args.bags; ++bag) {
      for (const int64_t end = i + args.length; i < end; ++i) {
        if (args.targets[i] == nullptr) continue;
        AddScaled(args.gradients + bag * dim, args.factors != nullptr ? args.factors[i] : 1, dim,
                  args.targets[i]);
      }
    }
  });
}

// Updates the rows from the i-th on for as long as they are of one table, and returns their end.
[[gnu::always_inline]] inline int64_t UpdateRunOfRows(const UpdateRowsArgs& args, int64_t i,
                                                      const auto& settings, const auto dim) {
  const auto key_at = [&](int64_t place) {
    uint64_t key = 0;
    __builtin_memcpy(&key, args.gradients + args.offsets[place], sizeof key);
    return key;
  };
  const uint64_t index = key_at(i) >> kRowBits;
  const Embeddings table = args.tables[index];
  const RowRule& rule = *table.rule;
  constexpr bool kHasSeries = std::is_same_v<decltype(settings), const AdamArgs&>;
  for (; i < args.count && key_at(i) >> kRowBits == index; ++i) {
    if (i + 2 * kRowsAhead < args.count) {
      __builtin_prefetch(args.gradients + args.offsets[i + 2 * kRowsAhead]);
      const uint64_t key = key_at(i + kRowsAhead);
      const auto upcoming = static_cast<int64_t>(key % (1ULL << kRowBits));
      key >> kRowBits == index
          ? PrefetchRow(table, dim, upcoming, /*with_moments=*/true)
          : PrefetchRow(args.tables[key >> kRowBits], args.tables[key >> kRowBits].dim, upcoming,
                        /*with_moments=*/true);
    }
    const auto row = static_cast<int64_t>(key_at(i) % (1ULL << kRowBits));
    const Optimized arrays = Advanced(table.rows, row * dim);
    const IdleSteps* idle = nullptr;
    if (table.stamps != nullptr) {
      const int stamp = StampOf(table, row);
      CanSkip(rule, stamp, arrays, dim) ? void(idle = &rule.idle[stamp])
                                        : CatchUpInPlace(table, stamp, row * dim, dim);
      table.stamps[row] = static_cast<float>(rule.steps + 1);
    }
    const float* gradient = args.gradients + args.offsets[i] + kRowKeyFloats;
    ForEachStretch(dim, [&](Stretch at) {
      const Moving stored = Moving::Read(arrays, at);
      Stepped(settings, idle != nullptr ? AfterIdleSteps(*idle, kHasSeries, stored) : stored,
              at.Read(gradient))
          .Write(arrays, at);
    });
  }
  return i;
}

[[gnu::flatten]] inline void UpdateRows(const UpdateRowsArgs& given) {
  const UpdateRowsArgs args = given;
  for (int64_t i = 0; i < args.count;) {
    uint64_t key = 0;
    __builtin_memcpy(&key, args.gradients + args.offsets[i], sizeof key);
    const Embeddings& table = args.tables[key >> kRowBits];
    WithSettings(table.rule->now, [&](const auto& settings) {
      WithDim(table.dim, [&](const auto dim) { i = UpdateRunOfRows(args, i, settings, dim); });
    });
  }
}

}  // namespace podring::kernels::PODRING_ISA

// Matrix products of any strides, blocked as in Goto's algorithm: a panel of `b` stays in the
// first-level cache while a block of `a` passes from the second.
#pragma once

#include "executor/engine/kernels/blocking.h"
#include "executor/engine/kernels/layout.h"
#include "executor/engine/kernels/strided/matrix.h"

namespace podring::kernels::PODRING_ISA {

inline constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
inline constexpr int64_t kPanel = kPanelVectors * kLanes;
inline constexpr int64_t kBlockTerms = 256;
inline constexpr int64_t kBlockFloats = 32 * 1024;  // Of either factor.

constexpr int64_t PanelWidth(int64_t n) { return Min(kPanel, Vectors(n) * kLanes); }

// The size of the fewest equal blocks of at most `most` that cover `total`.
constexpr int64_t BlockOf(int64_t total, int64_t most) {
  if (total <= most) return total;
  const int64_t blocks = (total + most - 1) / most;
  return (total + blocks - 1) / blocks;
}

// Copies b[k][n], for n <= width, into rows of `width` floats that end in zeros.
inline void PackPanel(Matrix b, int64_t k, int64_t n, int64_t width, float* panel) {
  if (b.column == 1) {
    for (int64_t i = 0; i < k; ++i) {
      for (int64_t j = 0; j < width; j += kLanes) {
        Store(panel + i * width + j, LoadFirst(b.data + i * b.row + j, n - j));
      }
    }
    return;
  }
  for (int64_t i = 0; n < width && i < k * width; i += kLanes) Store(panel + i, Vec{});
  if (b.row == 1) return Transpose(b.data, b.column, n, k, {.data = panel}, width);
  for (int64_t i = 0; i < k; ++i) {
    for (int64_t j = 0; j < n; ++j) panel[i * width + j] = b.data[i * b.row + j * b.column];
  }
}

inline int64_t PackedFloats(int64_t k, int64_t n) {
  const int64_t width = PanelWidth(n);
  return (n + width - 1) / width * width * k;
}

inline void Pack(Matrix b, int64_t k, int64_t n, float* packed, int part, int parts) {
  const int64_t width = PanelWidth(n);
  const int64_t panels = (n + width - 1) / width;
  const int64_t first = panels * part / parts;
  const int64_t end = panels * (part + 1) / parts;
  // A few rows at a time for all panels, so that rows of `b` are read from end to end.
  const int64_t rows = b.column == 1 ? kLineFloats : k;
  for (int64_t i = 0; i < k; i += rows) {
    for (int64_t panel = first; panel < end; ++panel) {
      const int64_t j = panel * width;
      PackPanel(Shifted(b, i, j), Min(rows, k - i), Min(width, n - j), width,
                packed + j * k + i * width);
    }
  }
}

// Of some rows of one panel. The rows of `b` are whole vectors. If kGrouped, PackRowGroups has
// written `a`.
template <int kRows, int kVectors, bool kGrouped = false>
[[gnu::noinline]] void GemmBlock(const GemmArgs& args, int64_t first_row) {
  const Matrix c = {.data = args.c.data + first_row * args.c.row, .row = args.c.row};
  Vec sum[kRows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      sum[r][v] = Vec{};
      if (v * kLanes % kLineFloats == 0) __builtin_prefetch(c.data + r * c.row + v * kLanes, 1);
    }
  }
  const int64_t a_row = kGrouped ? 1 : args.a.row;
  const int64_t a_column = kGrouped ? kRows : args.a.column;
  const int64_t b_row = args.b.row;
  for (const GemmTap* tap = args.taps; tap != args.taps + args.num_taps; ++tap) {
    const float* a = args.a.data + first_row * (kGrouped ? args.k : a_row) + tap->a;
    const float* b = args.b.data + tap->b;
#pragma GCC unroll 2
    for (int64_t k = args.k; k > 0; --k, a += a_column, b += b_row) {
      Vec x[kVectors];
      for (int v = 0; v < kVectors; ++v) x[v] = Load(b + v * kLanes);
      for (int r = 0; r < kRows; ++r) {
        const Vec factor = Splat(a[r * a_row]);
        for (int v = 0; v < kVectors; ++v) sum[r][v] = MulAdd(factor, x[v], sum[r][v]);
      }
    }
  }
  const Vec alpha = Splat(args.alpha);
  const Sink sink = {.data = c.data, .accumulate = args.accumulate};
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const int64_t count = v + 1 < kVectors ? kLanes : args.n - v * kLanes;
    const Vec bias = args.bias != nullptr ? LoadFirst(args.bias + v * kLanes, count) : Vec{};
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      EmitFirst(sink, r * c.row + v * kLanes, MulAdd(sum[r][v], alpha, bias), count);
    }
  }
}

inline void GemmPanel(const GemmArgs& args) {
  WithConstant<kPanelVectors>(Vectors(args.n), [&]<int kVectors> {
    ForEachGroup<RowsFor(kVectors)>(
        args.m, [&]<int kRows>(int64_t row) { GemmBlock<kRows, kVectors>(args, row); });
  });
}

inline void GemmGroupedPanel(const GemmArgs& args) {
  ForEachGroup<RowsFor(kPanelVectors)>(
      args.m, [&]<int kRows>(int64_t row) { GemmBlock<kRows, kPanelVectors, true>(args, row); });
}

// Whether rows this far apart would crowd into a few sets of the first-level cache.
constexpr bool Crowds(int64_t stride, int64_t rows) {
  return stride % 64 == 0 && stride * rows > 8192;
}

// Copies a[m][k], whose columns are contiguous, so that GemmBlock reads each group of rows from end
// to end. The groups are those of a whole panel.
inline void PackRowGroups(Matrix a, int64_t m, int64_t k, float* to) {
  for (int64_t first = 0; first < k; first += kLineFloats) {
    const int64_t end = Min(k, first + kLineFloats);
    ForEachGroup<RowsFor(kPanelVectors)>(m, [&]<int kRows>(int64_t row) {
      for (int64_t i = first; i < end; ++i) {
        __builtin_memcpy(to + row * k + i * kRows, a.data + row + i * a.column,
                         kRows * sizeof(float));
      }
    });
  }
}

// Of at most kBlockTerms terms. `b` is packed, or else fit to be read as it is.
inline void GemmRowBlocks(const GemmArgs& args, float* scratch) {
  static constexpr GemmTap kOnlyTap = {};
  const int64_t width = PanelWidth(args.n);
  const int64_t rows =
      args.m * args.k <= kBlockFloats ? args.m : BlockOf(args.m, kBlockFloats / args.k);
  GemmArgs block = args;
  if (args.taps == nullptr) block.taps = &kOnlyTap;
  if (args.packed_k > 0) block.b.row = width;
  for (int64_t i = 0; i < args.m; i += rows) {
    block.m = Min(rows, args.m - i);
    block.a = Shifted(args.a, i, 0);
    const Matrix a = block.a;
    const bool packs =
        args.taps == nullptr && args.n > 2 * kPanel && a.row == 1 && Crowds(a.column, args.k);
    if (packs) PackRowGroups(a, block.m, args.k, scratch);
    for (int64_t j = 0; j < args.n; j += width) {
      block.n = Min(width, args.n - j);
      block.b.data = args.b.data + j * (args.packed_k > 0 ? args.packed_k : 1);
      block.c = Shifted(args.c, i, j);
      block.bias = args.bias != nullptr ? args.bias + j : nullptr;
      const bool grouped = packs && block.n > kPanel - kLanes;
      block.a = grouped ? Matrix{.data = scratch} : a;
      grouped ? GemmGroupedPanel(block) : GemmPanel(block);
    }
  }
}

inline void Gemm(const GemmArgs& args, float* scratch) {
  static_assert(2 * kBlockFloats <= kGemmScratchFloats);
  const int64_t terms = BlockOf(args.k, args.num_taps > 2 ? kBlockTerms / 2 : kBlockTerms);
  const bool packs = args.packed_k == 0 &&
                     (args.b.column != 1 || args.n % kLanes != 0 || Crowds(args.b.row, terms));
  const int64_t columns = !packs || (args.n + kPanel) * terms <= kBlockFloats
                              ? args.n
                              : kBlockFloats / terms / kPanel * kPanel;
  GemmArgs block = args;
  for (int64_t k = 0; k < args.k; k += terms, block.accumulate = true) {
    block.k = Min(terms, args.k - k);
    block.a = Shifted(args.a, 0, k);
    for (int64_t j = 0; j < args.n; j += columns) {
      block.n = Min(columns, args.n - j);
      block.c = Shifted(args.c, 0, j);
      block.bias = args.bias != nullptr && k == 0 ? args.bias + j : nullptr;
      block.b = args.packed_k > 0 ? Matrix{.data = args.b.data + k * PanelWidth(args.n)}
                                  : Shifted(args.b, k, j);
      if (packs) {
        Pack(block.b, block.k, block.n, scratch, /*part=*/0, /*parts=*/1);
        block.b = {.data = scratch};
        block.packed_k = block.k;
      }
      GemmRowBlocks(block, scratch + kBlockFloats);
    }
  }
}

}  // namespace podring::kernels::PODRING_ISA

#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "executor/engine/optim/idle_steps.h"
#include "executor/engine/workers.h"
#include "executor/host/arena.h"

namespace podring {

// The summed rows of a step, as RowSum leaves them.
struct SummedRows {
  const float* lists = nullptr;
  std::span<const uint32_t> offsets;
};

// Updates the embedding tables whose gradients are rows, at a cost that follows those rows.
//
// The other rows lag, each with a stamp that says by how much. They change only when a step touches
// them or ends a window, so the bits do not depend on when anything reads them.
class TableOptimizer {
 public:
  struct Table {
    const Variable* variable;
    const UpdateRule* rule;
    kernels::Optimized rows;
  };

  TableOptimizer(std::span<const Table> tables, const kernels::Table& kernels, Arena& arena,
                 Workers& workers);

  // For Pass::tables.
  std::span<const kernels::Embeddings> tables() const { return tables_; }
  // Part of the state of training. Empty if no row ever lags.
  std::span<float> stamps() const { return stamps_; }

  // Follows a change of the state to the one after `steps`. One without stamps has no lagging row.
  void Seek(int64_t steps, bool has_stamps);

  double SquaredNorm(SummedRows rows) const;
  // Steps count from 0, and come in order.
  void Step(int64_t step, float scale, SummedRows rows);

  // `floats` is a copy of this range of the state, whose lagging rows are now brought up to date.
  void CatchUpCopy(Range range, float* floats) const;
  // Likewise with the moments. The range is within one parameter.
  void CatchUpCopy(Range range, kernels::Optimized copy) const;

 private:
  template <typename F>
  void ForEachRun(size_t table, Range floats, const F& visit) const;
  template <typename F>
  void ForEachLaggingRun(Range range, const F& visit) const;
  void Settle(size_t table);

  const kernels::Table& kernels_;
  Workers& workers_;
  std::map<const UpdateRule*, IdleWindow> windows_;
  std::vector<Table> sources_;
  std::vector<kernels::Embeddings> tables_;
  std::span<float> stamps_;
};

}  // namespace podring

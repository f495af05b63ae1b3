#pragma once

#include <span>

#include "executor/engine/kernels/kernels.h"
#include "executor/host/arena.h"

namespace podring::tuned {

// Empty rows, each with room for listing `entries`.
inline std::span<kernels::SparseRow> AllocateSparseRows(int64_t count, int64_t entries,
                                                        Arena& arena) {
  const std::span<kernels::SparseRow> rows = arena.Allocate<kernels::SparseRow>(count);
  for (kernels::SparseRow& row : rows) {
    row.values = arena.Allocate(entries).data();
    row.offsets = arena.Allocate<int32_t>(entries).data();
  }
  return rows;
}

}  // namespace podring::tuned

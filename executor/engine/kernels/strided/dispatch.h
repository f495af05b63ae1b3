// Chooses among the tables of strided kernels that were compiled for each instruction set.
#pragma once

#include "executor/engine/kernels/strided/table.h"
#include "proto/job.pb.h"

namespace podring {

inline const kernels::StridedTable& StridedKernels([[maybe_unused]] proto::Isa isa) {
#ifdef __x86_64__
  if (isa >= proto::AVX512) return kernels::avx512::kStridedTable;
  if (isa >= proto::AVX2) return kernels::avx2::kStridedTable;
#endif
  return kernels::portable::kStridedTable;
}

}  // namespace podring

#include "executor/engine/kernels/dispatch.h"

#include <algorithm>

namespace podring {

const kernels::Table& WidestKernels([[maybe_unused]] proto::Isa isa) {
#ifdef __x86_64__
  if (isa >= proto::AVX512) return kernels::avx512::kTable;
  if (isa >= proto::AVX2) return kernels::avx2::kTable;
#endif
  return kernels::portable::kTable;
}

const kernels::Table& ChooseKernels(proto::Isa isa, int capacity) {
  // A batch that fits the narrower vectors would leave half of the wider ones idle.
  const kernels::Table& narrower = WidestKernels(std::min(isa, proto::AVX2));
  return capacity > narrower.lanes ? WidestKernels(isa) : narrower;
}

}  // namespace podring

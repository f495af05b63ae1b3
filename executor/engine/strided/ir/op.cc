#include "executor/engine/strided/ir/op.h"

#include <utility>

namespace podring::strided {

void Frame::Gemm(kernels::GemmArgs args) const {
  if (args.c.column != 1) {
    std::swap(args.m, args.n);
    args.a = Transposed(std::exchange(args.b, Transposed(args.a)));
    args.c = Transposed(args.c);
  }
  kernels.gemm(args, gemm_scratch);
}

void Frame::AddTo(kernels::Matrix to, kernels::Matrix from, int64_t rows, int64_t columns) const {
  if (to.data == nullptr) return;
  kernels.map({}, {.rows = rows, .columns = columns, .a = from, .out = to, .accumulate = true});
}

}  // namespace podring::strided

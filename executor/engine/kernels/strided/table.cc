// Compiled once for each instruction set, with PODRING_ISA naming it.

#include "executor/engine/kernels/strided/attention.h"
#include "executor/engine/kernels/strided/cells.h"
#include "executor/engine/kernels/strided/gemm.h"
#include "executor/engine/kernels/strided/map.h"
#include "executor/engine/kernels/strided/rows.h"

namespace podring::kernels::PODRING_ISA {

constinit const StridedTable kStridedTable = {
    .packed_floats = PackedFloats,
    .pack = Pack,
    .gemm = Gemm,
    .map = Map,
    .round_to_bf16 = RoundToBf16,
    .normalize = Normalize,
    .normalize_backward = NormalizeBackward,
    .softmax = Softmax,
    .softmax_backward = SoftmaxBackward,
    .cross_entropy = CrossEntropy,
    .cross_entropy_backward = CrossEntropyBackward,
    .attend = Attend,
    .attend_backward = AttendBackward,
    .cell = Cell<false>,
    .cell_backward = Cell<true>,
};

}  // namespace podring::kernels::PODRING_ISA

// Compiled once for each instruction set, with PODRING_ISA naming it.

#include "executor/engine/kernels/strided/attention.h"
#include "executor/engine/kernels/strided/cells.h"
#include "executor/engine/kernels/strided/channels.h"
#include "executor/engine/kernels/strided/depthwise.h"
#include "executor/engine/kernels/strided/gemm.h"
#include "executor/engine/kernels/strided/map.h"
#include "executor/engine/kernels/strided/rows.h"
#include "executor/engine/kernels/strided/windows.h"
#include "executor/engine/kernels/strided/winograd.h"

namespace podring::kernels::PODRING_ISA {

constinit const StridedTable kStridedTable = {
    .lanes = kLanes,
    .panel = kPanel,
    .packed_floats = PackedFloats,
    .pack = Pack,
    .gemm = Gemm,
    .map = Map,
    .round_to_bf16 = StoreBf16,
    .normalize = Normalize,
    .normalize_backward = NormalizeBackward,
    .scale_shift = ScaleShift,
    .scale_shift_backward = ScaleShiftBackward,
    .moments = Moments,
    .moments_backward = MomentsBackward,
    .softmax = Softmax,
    .softmax_backward = SoftmaxBackward,
    .cross_entropy = CrossEntropy,
    .cross_entropy_backward = CrossEntropyBackward,
    .attend = Attend,
    .attend_backward = AttendBackward,
    .cell = Cell<false>,
    .cell_backward = Cell<true>,
    .depthwise = DepthwiseWindows<false>,
    .depthwise_backward = DepthwiseWindows<true>,
    .max_pool = MaxOfWindows<false>,
    .max_pool_backward = MaxOfWindows<true>,
    .gather_patches = GatherPatches,
    .add_patches = AddPatches,
    .tiles = kTileKernels,
};

}  // namespace podring::kernels::PODRING_ISA

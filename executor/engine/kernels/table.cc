// Compiled once for each instruction set, with PODRING_ISA naming it.

#include "executor/engine/kernels/convolution.h"
#include "executor/engine/kernels/depthwise.h"
#include "executor/engine/kernels/embeddings.h"
#include "executor/engine/kernels/fused.h"
#include "executor/engine/kernels/group_norm.h"
#include "executor/engine/kernels/layout.h"
#include "executor/engine/kernels/optimizers.h"
#include "executor/engine/kernels/plane.h"
#include "executor/engine/kernels/pooling.h"
#include "executor/engine/kernels/product.h"
#include "executor/engine/kernels/sparse.h"
#include "executor/engine/kernels/winograd.h"

namespace podring::kernels::PODRING_ISA {

constinit const Table kTable = {
    .lanes = kLanes,
    .tile_positions = kTilePositions,
    .product_vectors = kProductVectors,
    .correlate = Correlate,
    .weight_gradient = WeightGradient,
    .pad = Pad,
    .depthwise = Depthwise,
    .depthwise_gradient = DepthwiseGradient,
    .product = Product,
    .outer_product = OuterProduct,
    .winograd_2x2 = kWinograd<2>,
    .winograd_4x4 = kWinograd<4>,
    .list_nonzeros = ListNonzeros,
    .list_winners = ListWinners,
    .sparse_product = SparseProduct,
    .sum = Sum,
    .squared_deviation = SquaredDeviation,
    .gradient_sums = SumGradient,
    .activate = Activate,
    .activate_backward = ActivateBackward,
    .norm_backward = NormBackward,
    .normalize_group = NormalizeGroup,
    .normalize_group_backward = NormalizeGroupBackward,
    .copy = Copy,
    .multiply = Multiply,
    .scale_planes = ScalePlanes,
    .dot_planes = DotPlanes,
    .max_pool = MaxPool,
    .max_pool_backward = MaxPoolBackward,
    .average_pool = AveragePool,
    .average_pool_backward = AveragePoolBackward,
    .average_planes = AveragePlanes,
    .average_planes_backward = AveragePlanesBackward,
    .transpose = Transpose,
    .restride = Restride,
    .sum_lanes = SumLanes,
    .repeat_first_lane = RepeatFirstLane,
    .execute = Execute,
    .differentiate = Differentiate,
    .update = Update,
    .gradient_norm = GradientNorm,
    .gather_rows = GatherRows,
    .scatter_rows = ScatterRows,
    .update_rows = UpdateRows,
    .catch_up = CatchUpInPlace,
    .read_current = ReadCurrent,
    .exercise = Exercise,
};

}  // namespace podring::kernels::PODRING_ISA

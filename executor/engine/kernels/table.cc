// Compiled once for each instruction set, with PODRING_ISA naming it.

#include "executor/engine/kernels/convolution.h"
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
    .product = Product,
    .winograd_weights = WinogradWeights,
    .winograd_input = WinogradInput,
    .winograd_output = WinogradOutput,
    .list_nonzeros = ListNonzeros,
    .list_winners = ListWinners,
    .sparse_product = SparseProduct,
    .sum = Sum,
    .squared_deviation = SquaredDeviation,
    .gradient_sums = SumGradient,
    .activate = Activate,
    .gate = Gate,
    .norm_backward = NormBackward,
    .multiply = Multiply,
    .max_pool = MaxPool,
    .max_pool_backward = MaxPoolBackward,
    .average_pool = AveragePool,
    .average_pool_backward = AveragePoolBackward,
    .transpose = Transpose,
    .restride = Restride,
    .add_lane_sums = AddLaneSums,
    .sgd = Sgd,
    .adam = Adam,
    .rms_prop = RmsProp,
    .gradient_norm = GradientNorm,
};

}  // namespace podring::kernels::PODRING_ISA

// podring's vector kernels, as one table of functions for each instruction set.
//
// Tensors keep the batch in the vector lanes: [block][channel][y][x][lane], where a block holds
// `lanes` samples. A pixel of a block is then one whole vector, whatever the channel count, window
// or stride, so no lane idles.
//
// A "plane" is one channel of one block. Lengths count vectors; offsets and strides count floats.
// `valid` is the number of leading lanes that hold a sample.
//
// This header is compiled for every instruction set, so it holds plain data only: the linker could
// hand an inline function's AVX-512 copy to a caller on any CPU.
#pragma once

#include <cstdint>

#include "common/row_key.h"

namespace podring::kernels {

// Where a result goes. A value that several nodes read gets a gradient from each of them.
struct Sink {
  float* data;
  bool accumulate;
};

// Convolution, forward or towards its input. See ops/conv/geometry.h for the tables.
struct Tap {
  int32_t input;   // From a position's input offset.
  int32_t weight;  // From an output channel's first weight.
};
struct Position {
  int64_t input;
  int64_t output;
};
// A few output positions, of any blocks, that read the same taps.
struct Tile {
  int32_t first_tap;
  int32_t taps_per_channel;
  int32_t first_position;
  int32_t num_positions;
};
struct Tiling {
  const Tile* tiles;
  int64_t num_tiles;
  const Tap* taps;
  const Position* positions;
  int64_t input_stride;  // Between channels.
  int64_t output_stride;
};
struct CorrelateArgs {
  Tiling tiling;
  const float* input;
  const float* weights;
  const float* bias;  // May be null.
  Sink output;
  int64_t channels;        // Of the output.
  int64_t input_channels;  // That each of them reads.
  int64_t weight_stride;   // Between output channels.
};

inline constexpr int kMaxDepthwiseTaps = 81;
struct DepthwiseGradientArgs {
  Tiling tiling;  // Of the forward pass.
  const float* input;
  const float* output_gradient;
  int64_t channels;
  int64_t window;  // The weights of one channel.
  float* gradient;
};

// gradient[c][t] += sum over p and lanes of output_gradient[c][p] * input[positions[p] + taps[t]]
struct WeightGradientArgs {
  const float* input;
  const int32_t* taps;
  int64_t num_taps;
  const int32_t* positions;
  int64_t num_positions;
  const float* output_gradient;
  int64_t channels;
  int64_t output_stride;
  float* gradient;
};

// Copies rows [first_row, first_row + rows) of each plane into a frame of zeros. Rows outside the
// plane are zero too.
struct PadArgs {
  const float* input;
  int64_t channels;
  int64_t height;
  int64_t width;
  int64_t padding;
  int64_t first_row;
  int64_t rows;
  float* output;
  int64_t output_stride;
};

struct Strides {
  int64_t row;
  int64_t column;
};

// c[m][n] = a[m][k] * b[k][n] + bias[m]. A column of `b` or `c` is a whole vector.
struct ProductArgs {
  const float* a;
  Strides a_strides;
  const float* b;
  Strides b_strides;
  const float* bias;  // May be null.
  Sink c;
  Strides c_strides;
  int64_t m;
  int64_t k;
  int64_t n;
};

// c[i][j] = the sum over pairs and lanes of a[i][pair.output + lane] * b[pair.input + lane][j].
// So `a` has samples in its lanes, and `b` has a row for each, of at least n in whole vectors.
struct OuterProductArgs {
  const Position* pairs;
  int64_t num_pairs;
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t b_stride;
  Sink c;
  int64_t c_stride;
  int64_t m;
  int64_t n;
};

// The entries of a matrix's row that are not zero, each with the offset of what it multiplies.
struct SparseRow {
  float* values;
  int32_t* offsets;
  int64_t size;
};

// c[i][y][x] = the sum over the entries of a[i] of value * b[offset + y * row_stride + x]
struct SparseProductArgs {
  const SparseRow* a;
  int64_t m;
  const float* b;
  int64_t rows;
  int64_t row_stride;
  int64_t width;  // At least one vector; whole vectors if `c` accumulates.
  Sink c;
  // Unless null, about as many floats as `c` has are fetched from each meanwhile, if `rows` is 1.
  const float* streams[3];
};

// The gradient of `length` windows of 2x2 max pooling. A winner's offset is its window's corner,
// plus `sample_stride` for each lane, `down` in the second row and `right` in the second column.
struct WinnersArgs {
  const float* gradient;
  const int32_t* winners;
  const int32_t* corners;
  int64_t length;
  int32_t sample_stride;
  int32_t down;
  int32_t right;
};

// Winograd's F(mxm, 3x3) turns a patch of side m + 2 into as many terms, and those into a tile of
// m x m results. Terms are stored as [term][channel][tile].
inline constexpr int kMaxWinogradTiles = 16;
struct Corner {
  int32_t block;
  int32_t y;
  int32_t x;
};
struct WinogradArgs {
  const Corner* tiles;
  int64_t num_tiles;
  int64_t channels;
  int height;  // Of the image that is read or written.
  int width;
  bool mirrored;  // Takes each square from its far corner, which is as if the filters were turned.
  float* terms;
  int64_t term_stride;
};
struct WinogradKernels {
  // terms[term][i] from the i-th 3x3 filter, in whole vectors.
  void (*weights)(const float* weights, int64_t filters, float* terms, int64_t term_stride);
  // A tile's patch starts `padding` above and to the left of it.
  void (*input)(const WinogradArgs&, const float* image, int padding);
  void (*output)(const WinogradArgs&, const float* bias, Sink image);
  // The adjoint of `output`, but into terms stored as [term][tile][lane][channel].
  void (*rows)(const WinogradArgs&, const float* image, int64_t row_stride);
  // The adjoint of `weights`.
  void (*gradient)(const float* terms, int64_t term_stride, int64_t filters, float* gradient);
};

// One channel of a batch: a plane in each block. A "packed" one has no gap between its planes.
struct Channel {
  int64_t length;  // Of a plane.
  int64_t blocks;
  int64_t stride;
  int samples;
};

// (x - center) * scale + shift in the lanes that hold a sample, and zero in the others.
struct Affine {
  float center = 0;
  float scale = 1;
  float shift = 0;
};

// As in proto/graph.proto.
struct Activation {
  enum Kind : uint8_t {
    kIdentity,
    kRelu,
    kClamp,
    kLeakyRelu,
    kHardsigmoid,
    kHardswish,
    kSigmoid,
    kSilu,
    kTanh,
    kGelu,
    kTanhGelu
  };
  Kind kind = kIdentity;
  float low = 0;
  float high = 0;
};

// activation(affine(x) + residual)
struct ActivateArgs {
  Channel channel;
  const float* x;
  Affine affine;
  const float* residual;  // May be null.
  Activation activation;
};

// Neighbouring planes that group norm treats together.
struct Group {
  const float* x;
  int64_t channels;
  int64_t length;  // Of a plane.
  const float* weight;
  const float* bias;
  float epsilon;
  float* statistics;  // Two vectors that forward leaves for backward.
};

struct Pooling {
  int height;
  int width;
  int out_height;
  int out_width;
  int size;
  int stride;
  int padding;
};

struct GradientSums {
  float plain;     // Of g.
  float centered;  // Of g * (x - center).
};

struct SgdArgs {
  float gradient_scale;
  float learning_rate;
  float momentum;
  float weight_decay;
  bool nesterov;
};

struct RmsPropArgs {
  float gradient_scale;
  float learning_rate;
  float momentum;
  float weight_decay;
  float alpha;
  float one_minus_alpha;
  float epsilon;
  // Keras has epsilon under the root, and the learning rate within the momentum.
  float inner_epsilon;
  float inner_rate;
};

struct AdamArgs {
  float gradient_scale;
  float coupled_decay;  // Adam: this much of the parameter is added to the gradient.
  float shrink;         // AdamW: the parameter is multiplied by this first.
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float step_size;
  float second_correction_root;
  float epsilon;
};

// One step of one optimizer. Adagrad is a case of RMSprop.
struct UpdateArgs {
  enum Kind : uint8_t { kSgd, kAdam, kRmsProp };
  Kind kind;
  SgdArgs sgd;
  AdamArgs adam;
  RmsPropArgs rms_prop;
};

// Weights and their moments. A moment that the optimizer does not keep is null.
struct Optimized {
  float* weights;
  float* mean;  // Or the velocity.
  float* square;
};

// What a run of steps without a gradient does to a weight w with moments m and v; see
// optim/idle_steps.h. With s = root * sqrt(v) and z = s / (s + epsilon):
//   w' = ww * (w - m * (the sum of series[n] * z^n) / (s + epsilon)) + wm * m
//   m' = mw * w + mm * m
//   v' = vv * v
inline constexpr int kIdleTerms = 12;
template <typename Real>
struct IdleTerms {
  Real ww;
  Real wm;
  Real mw;
  Real mm;
  Real vv;
  Real root;  // 0 until there is a series.
  Real epsilon;
  bool exact;  // Whether the series' remainder is below float32's rounding.
  Real series[kIdleTerms];
};
using IdleSteps = IdleTerms<float>;

// How the rows of some tables are updated. Steps count from the start of a window of them.
struct RowRule {
  UpdateArgs now;
  int steps;                  // Those that are done.
  const UpdateArgs* history;  // By step.
  const IdleSteps* idle;      // From each step up to now, and from now. Null without a closed form.
};

// An embedding table whose rows may lag, and catch up when they are read.
struct Embeddings {
  Optimized rows;
  int64_t dim;
  float* stamps;  // The steps that each row has had. Null if no row lags.
  const RowRule* rule;
};

// out[bag] = the sum over the bag's ids of factor * row. A negative id is left out.
struct GatherArgs {
  const Embeddings* table;
  const int64_t* ids;
  const float* factors;  // Null for ones.
  int64_t bags;
  int64_t length;    // Of a bag.
  int64_t upcoming;  // How many ids from `ids` on may be fetched ahead.
  float* out;
};

// The adjoint: adds factor * gradients[bag] to each id's target that is not null.
struct ScatterArgs {
  const float* gradients;
  const float* factors;
  float* const* targets;
  int64_t bags;
  int64_t length;
  int64_t dim;
};

struct UpdateRowsArgs {
  const Embeddings* tables;
  const float* gradients;
  const uint32_t* offsets;  // Of each row within `gradients`.
  int64_t count;
};

// One step of a fused stage, on one block. Value i of an operand is its vector at[i].
struct Operand {
  float* values;
  float* gradient;  // Null if it has none.
  const int32_t* at;
};
struct Instruction {
  enum Code : uint8_t {
    // out[i] = f(a[i])
    kActivation,
    kDetach,
    kExp,
    kLog,
    kLog1p,
    kSqrt,
    kNorm,  // A square root whose slope at 0 is 0.
    kAbs,
    // out[i] = f(a[i], b[i])
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kAtLeast,
    kAtMost,
    // out[i] = f(a[i][0], ..., a[i][terms - 1])
    kSum,
    kMax,  // It has no gradient.
    // out[i] = a[i] * b[i], as matrices of rows x terms and terms x columns.
    kProduct,
  };
  Code code;
  Activation activation;
  int64_t count;
  int64_t terms;
  int64_t rows;
  int64_t columns;
};

struct Table {
  int lanes;
  int tile_positions;   // The most that a Tile may have.
  int product_vectors;  // The columns that `product` takes at once, in vectors.

  void (*correlate)(const CorrelateArgs&);
  void (*weight_gradient)(const WeightGradientArgs&);
  void (*pad)(const PadArgs&);
  void (*depthwise)(const CorrelateArgs&);
  void (*depthwise_gradient)(const DepthwiseGradientArgs&);
  void (*product)(const ProductArgs&);
  void (*outer_product)(const OuterProductArgs&);

  WinogradKernels winograd_2x2;
  WinogradKernels winograd_4x4;

  // Lists `length` vectors of floats, whose offsets are `stride` apart.
  void (*list_nonzeros)(const float* values, int64_t length, int32_t stride, SparseRow& list);
  float (*list_winners)(const WinnersArgs&, SparseRow& list);  // Returns the list's sum.
  void (*sparse_product)(const SparseProductArgs&);

  float (*sum)(const Channel&, const float* x);
  float (*squared_deviation)(const Channel&, const float* x, float center);
  GradientSums (*gradient_sums)(const Channel&, const float* packed_g, const float* x,
                                float center);
  void (*activate)(const ActivateArgs&, float* y);
  // Gives the gradient of the activation's argument to those sinks that are not null, in turn.
  void (*activate_backward)(const ActivateArgs&, const float* g, Sink residual, Sink packed);
  // g * g_scale + affine(x)
  void (*norm_backward)(const Channel&, const float* packed_g, float g_scale, const float* x,
                        Affine, Sink);
  void (*normalize_group)(const Group&, float* y);
  // Any of the sinks may be null. The first two take one float for each channel.
  void (*normalize_group_backward)(const Group&, const float* g, Sink weight, Sink bias, Sink x);
  void (*copy)(const float* x, int64_t length, Sink);
  void (*multiply)(const float* x, const float* y, int64_t length, Sink);
  // Multiplies each plane by its one vector of `factors`.
  void (*scale_planes)(const float* x, const float* factors, int64_t planes, int64_t length, Sink);
  // One vector for each plane: the sum of x * y.
  void (*dot_planes)(const float* x, const float* y, int64_t planes, int64_t length, Sink);

  // y = max_pool(affine(x)), then rectified if `relu`. `winners` gets the place in the window that
  // each gradient belongs to, or -1 where the ReLU stops it.
  void (*max_pool)(const float* x, const Pooling&, Affine, int valid, bool relu, float* y,
                   int32_t* winners);
  void (*max_pool_backward)(const float* g, const int32_t* winners, const Pooling&, Sink);
  void (*average_pool)(const float* x, const Pooling&, bool counts_padding, float* y);
  void (*average_pool_backward)(const float* g, const Pooling&, bool counts_padding, Sink);
  void (*average_planes)(const float* x, int64_t planes, int64_t length, float* y);
  void (*average_planes_backward)(const float* g, int64_t planes, int64_t length, Sink);

  // Any alignment. `rows` and `columns` count floats of the source.
  void (*transpose)(const float* source, int64_t source_stride, int64_t rows, int64_t columns,
                    Sink target, int64_t target_stride);
  // Copies `length` vectors between strides, adding bias[i] to the i-th unless `bias` is null.
  void (*restride)(const float* source, int64_t source_stride, int64_t length, const float* bias,
                   float* target, int64_t target_stride);
  // One float for each vector: the sum of its lanes.
  void (*sum_lanes)(const float* x, int64_t length, Sink);

  // Copies the first lane of each vector into those from `valid` on.
  void (*repeat_first_lane)(float* x, int64_t length, int valid);
  void (*execute)(const Instruction&, Operand a, Operand b, Operand out);
  // Adds to the gradients of `a` and `b`.
  void (*differentiate)(const Instruction&, Operand a, Operand b, Operand out);

  void (*update)(const UpdateArgs&, const float* gradients, int64_t floats, Optimized);
  float (*gradient_norm)(const float* gradients, int64_t floats);  // Euclidean.

  void (*gather_rows)(const GatherArgs&);
  void (*scatter_rows)(const ScatterArgs&);
  void (*update_rows)(const UpdateRowsArgs&);
  // These take a range of the table's floats, whose rows have one stamp. The first brings them up
  // to date, and the second gives the weights that they would then have.
  void (*catch_up)(const Embeddings&, int stamp, int64_t first, int64_t floats);
  void (*read_current)(const Embeddings&, int stamp, int64_t first, int64_t floats, float* out);

  // Multiplies and adds in registers alone, and returns how many operations that took.
  int64_t (*exercise)(int64_t rounds);
};

namespace portable {
extern const Table kTable;
}
namespace avx2 {
extern const Table kTable;
}
namespace avx512 {
extern const Table kTable;
}

}  // namespace podring::kernels

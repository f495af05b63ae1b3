// The kernels of strided stages, as one table of functions for each instruction set.
//
// Here the vector lanes hold neighbouring features of one sample. Sizes and strides count floats.
// Like kernels.h, this header holds plain data only.
#pragma once

#include <cstdint>

#include "executor/engine/kernels/kernels.h"

namespace podring::kernels {

// Value (i, j) is data[i * row + j * column]. A stride of 0 repeats a value along that axis.
struct Matrix {
  float* data;
  int64_t row;
  int64_t column;
};

// One term of a convolution: the offsets of its two factors.
struct GemmTap {
  int64_t a;
  int64_t b;
};

// c[m][n] = alpha * a[m][k] * b[k][n] + bias[n], where c.column is 1.
struct GemmArgs {
  int64_t m;
  int64_t n;
  int64_t k;
  Matrix a;
  Matrix b;
  Matrix c;
  bool accumulate = false;
  float alpha = 1;
  const float* bias = nullptr;
  int64_t packed_k = 0;           // Unless 0, b.data is what `pack` wrote for this many rows.
  const GemmTap* taps = nullptr;  // If set, `b` is packed, and the products of all taps are added.
  int64_t num_taps = 1;
};
inline constexpr int64_t kGemmScratchFloats = 64 * 1024;

// Which values dropout keeps; see dropout_mask.h.
struct Dropout {
  uint64_t key = 0;
  uint32_t threshold = 0;  // Of a draw, below which a value is dropped.
  float scale = 1;
};

// An elementwise function of up to three operands.
struct Function {
  enum Code : uint8_t {
    kAffine,          // a * scale + shift
    kDropout,         // Of a.
    kEqual,           // 1 where a == shift, and else 0.
    kUnary,           // `unary` of a.
    kUnarySlope,      // The gradient of a, where b is that of `unary` of a.
    kAdd,             // a + b * scale
    kMultiply,        // a * b
    kDivide,          // a / b
    kDivisorSlope,    // The gradient of b, where c is that of a / b.
    kFill,            // shift where b is not 0, and else a.
    kMultiplyAdd,     // a * b + c
    kDeviation,       // (a - b)^2 * scale
    kDeviationSlope,  // The gradient of a, where c is that of the last.
  };
  Code code = kAffine;
  float scale = 1;
  float shift = 0;
  Instruction unary = {};  // With a code that takes one operand.
};

// out = function(a, b, c). Where `out` has a stride of 0, it accumulates the sum along that axis.
struct MapArgs {
  int64_t rows;
  int64_t columns;
  Matrix a;
  Matrix b;
  Matrix c;
  Matrix out;
  bool accumulate;
  Dropout dropout;
  // Dropout draws for value (i, j) by its place in the sample: unit + i * row + j * column.
  int64_t unit;
  Strides unit_strides;
};

// Rows of `columns` neighbouring values, for kernels that take whole rows.
struct RowArgs {
  int64_t rows;
  int64_t columns;
  Matrix x;
  Matrix y;
  Matrix dy;  // Only in backward, like the next two.
  Matrix dx;
  bool accumulate;
};

// Layer norm, or RMS norm if it does not center. Any pointer may be null.
struct NormArgs {
  bool centers;
  float epsilon;
  const float* weight;
  const float* bias;
  float* weight_gradient;  // Both are added to.
  float* bias_gradient;
};

// y = activation(x * scale + shift + residual), where `scale` and `shift` go by column. All but
// `scale` may be null, and so may `residual` in backward if there is no activation.
struct ScaleShiftArgs {
  Activation activation;
  const float* scale;
  const float* shift;
  float* scale_gradient;  // Both are added to.
  float* shift_gradient;
  Matrix residual;
  Matrix residual_gradient;
  bool accumulate_residual;
};

// Of each column. A gradient may be null.
struct MomentArgs {
  float* mean;
  float* variance;
  const float* mean_gradient;
  const float* variance_gradient;
};

// Of rows of logits `x`, with one value of `y` for each. A target is a class, held as a float.
struct CrossEntropyArgs {
  Matrix targets;
  Matrix log_sums;  // Of each row's exponentials, which forward leaves for backward.
  float ignored;
  float smoothing;
};

// Attention's scores for some queries, as [key][query] with this many floats for each key. With
// the queries in the lanes, a softmax needs no sum across a vector.
inline constexpr int64_t kQueryTile = 32;
struct AttentionArgs {
  int64_t queries;
  int64_t keys;
  float* scores;
  Matrix bias;  // By key and query, like `mask`. Either may be null.
  Matrix mask;  // Where it is not 0, the score is `fill`.
  float fill;
  int64_t diagonal;  // Query i sees no key after diagonal + i.
  Dropout dropout;
  int64_t unit;  // As in MapArgs, of the first query's first key.
  int64_t units_per_query;
};

// One time step of a recurrent layer, for some samples. Gates are in PyTorch's order.
struct CellArgs {
  enum Kind : uint8_t { kLstm, kGru, kTanh, kRelu };
  struct State {
    Matrix previous;
    Matrix next;
  };
  Kind kind;
  int64_t samples;
  int64_t width;
  int64_t step;
  int64_t onward;  // 1 or -1: to the step that comes next, whose rows are fetched meanwhile.
  Matrix lengths;  // From its length on, a sample's state stays as it is. May be null.
  // Forward takes the input's term of each gate, and leaves the activated gates there. Backward
  // leaves the gradient of the state's term.
  Matrix gates;
  Matrix recurrent;  // The state's term.
  State hidden;
  State cell;  // A GRU keeps the state's term of its new gate in `cell.next`.
  // Backward adds to the gradients of the previous state, but for what passes through the weights.
  Matrix gates_gradient;
  State hidden_gradient;
  State cell_gradient;
};

// Each pixel has its channels together.
struct Image {
  float* data;
  int64_t height;
  int64_t width;
  int64_t row;  // Strides, like the next.
  int64_t pixel;
};

// How a window moves along an axis. Output i reads the inputs i * stride + tap * dilation -
// padding, of which some may not exist.
struct Slide {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;
};

// Of an op that takes each channel by itself. Backward adds to those gradients that are not null.
struct WindowArgs {
  Slide down;
  Slide across;
  int64_t channels;
  Image x;
  Image y;
  const float* weights;  // [tap][channel]
  float* x_gradient;
  const float* y_gradient;
  float* weight_gradient;
};

// Some of the places of a window over an image, which are numbered by rows. Each has a patch of
// [tap][channel], with a vector's room after it.
struct PatchArgs {
  Slide down;
  Slide across;
  Image image;
  int64_t channels;
  int64_t width;  // Places in a row.
  int64_t first;
  int64_t count;
  Matrix patches;
};

// Some of an image's tiles, which are numbered by rows, and their terms as [term][tile][channel].
inline constexpr int kWinogradTile = 4;
inline constexpr int kWinogradTerms = 36;
struct TileArgs {
  Image image;
  int64_t channels;
  Strides padding;
  int64_t across;  // Tiles in a row.
  int64_t first;
  int64_t count;
  Matrix terms;  // The first of each tile.
  int64_t term_stride;
  const float* bias;  // For `output`. May be null.
};
// A block of k by n filters, each with its nine taps together, and their terms as [term][k][n]. The
// rows of those are whole vectors. Along one of the block's axes, the filters follow each other.
struct FilterArgs {
  Matrix filters;
  int64_t k;
  int64_t n;
  Matrix terms;  // The first of each filter.
  int64_t term_stride;
};
struct TileKernels {
  void (*filters)(const FilterArgs&);
  void (*filters_adjoint)(const FilterArgs&);  // It adds to the filters.
  void (*input)(const TileArgs&);
  void (*input_adjoint)(const TileArgs&);  // It adds to the image.
  void (*output)(const TileArgs&);
  void (*output_adjoint)(const TileArgs&);
};

struct StridedTable {
  int64_t lanes;
  int64_t panel;  // The most columns of `b` that are packed together.
  int64_t (*packed_floats)(int64_t k, int64_t n);
  // Lays out one of `parts` shares of b[k][n] as `gemm` reads it fastest.
  void (*pack)(Matrix b, int64_t k, int64_t n, float* packed, int part, int parts);
  void (*gemm)(const GemmArgs&, float* scratch);

  void (*map)(const Function&, const MapArgs&);
  void (*round_to_bf16)(const float* from, int64_t count, uint16_t* to);

  void (*normalize)(const RowArgs&, const NormArgs&);
  void (*normalize_backward)(const RowArgs&, const NormArgs&);
  void (*scale_shift)(const RowArgs&, const ScaleShiftArgs&);
  void (*scale_shift_backward)(const RowArgs&, const ScaleShiftArgs&);
  void (*moments)(const RowArgs&, const MomentArgs&);
  void (*moments_backward)(const RowArgs&, const MomentArgs&);
  void (*softmax)(const RowArgs&, bool logarithm);
  void (*softmax_backward)(const RowArgs&, bool logarithm);
  void (*cross_entropy)(const RowArgs&, const CrossEntropyArgs&);
  void (*cross_entropy_backward)(const RowArgs&, const CrossEntropyArgs&);

  // Both turn the scores into weights, with dropout. The second also turns the weights' gradient
  // into that of the scores.
  void (*attend)(const AttentionArgs&);
  void (*attend_backward)(const AttentionArgs&, float* gradient);

  void (*cell)(const CellArgs&);
  void (*cell_backward)(const CellArgs&);

  void (*depthwise)(const WindowArgs&);
  void (*depthwise_backward)(const WindowArgs&);
  void (*max_pool)(const WindowArgs&);
  void (*max_pool_backward)(const WindowArgs&);
  void (*gather_patches)(const PatchArgs&);
  void (*add_patches)(const PatchArgs&);  // To the image.
  TileKernels tiles;
};

namespace portable {
extern const StridedTable kStridedTable;
}
namespace avx2 {
extern const StridedTable kStridedTable;
}
namespace avx512 {
extern const StridedTable kStridedTable;
}

}  // namespace podring::kernels

// Every op of a strided program. Their views are aligned as each says, and lowering/builder.h
// sees to that.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "executor/engine/strided/ir/op.h"

namespace podring::strided {

using OpPointer = std::unique_ptr<Op>;

// Whose draws a dropout uses: those of the call with this result, after `skipped` earlier masks.
struct DropoutSpec {
  double probability = 0;
  int id = 0;
  int skipped = 0;

  kernels::Dropout For(const Pass& pass, int64_t sample) const;
};

struct MapSpec {
  kernels::Function function;
  DropoutSpec dropout;
  // Whether `out` is a whole buffer that gets the sums along the axes on which it repeats. Along
  // the batch it gets the mean, of a function that has a `scale`.
  bool reduces = false;
};
// All views are aligned, and `b` and `c` may be absent.
OpPointer MakeMap(const MapSpec& spec, const View& a, const View& b, const View& c,
                  const View& out);

// running += momentum * (value - running), for a buffer of the model's and a dense value. That is
// a moment over `values_per_sample` of each sample, and may be a variance to be made `unbiased`.
OpPointer MakeMovingAverage(const Variable& running, const View& value, float momentum,
                            int64_t values_per_sample, bool unbiased);

// y[..., n] = x[..., k] * weight[n, k] + bias[n], where the last dimensions of `x`, `y` and `bias`
// are contiguous, and so is one of the weight's.
OpPointer MakeLinear(const View& x, const View& weight, const View& bias, const View& y);

// Likewise in bf16, where `x` and `y` are dense. `rounded` is what MakeRounding has made of `x`.
OpPointer MakeBf16Linear(const View& x, const View& rounded, const View& weight, const View& bias,
                         const View& y);
OpPointer MakeRounding(const View& x, const View& rounded);

// Of x[..., time, k] and weight[tap, n, k] into y[..., time, n], with contiguous last dimensions.
OpPointer MakeConv1d(kernels::Slide window, const View& x, const View& weight, const View& bias,
                     const View& y);

struct Window2d {
  kernels::Slide down;
  kernels::Slide across;
};
// The next three take images as [image, height, width, channel], with contiguous channels.
// Depthwise convolution by the dense weight[tap..., channel], or max pooling if that is absent.
OpPointer MakeWindows(Window2d window, const View& x, const View& weight, const View& y);
// A 3x3 convolution by the dense weight[n, k, 3, 3], which tells the groups, into a dense `y`.
OpPointer MakeWinograd(Window2d window, const View& x, const View& weight, const View& bias,
                       const View& y);
struct Conv2dSpec {
  Window2d window;
  int64_t groups = 1;
  bool transposed = false;  // The window then moves over `y`, and `x` is dense.
};
// Into a dense `y`. The weight is [tap * channel of a group, filter], contiguous in either.
OpPointer MakeConv2d(const Conv2dSpec& spec, const View& x, const View& weight, const View& bias,
                     const View& y);

struct WeightedInput {
  int64_t index = 0;
  float weight = 1;
};
// For each output, the inputs that it sums: at least one.
using Resampling = std::vector<std::vector<WeightedInput>>;
// Along the last dimension, which is plain. The others are aligned.
OpPointer MakeResample(Resampling outputs, const View& x, const View& y);

// Of the last two dimensions, one of which is contiguous in each view. The others are aligned.
OpPointer MakeMatmul(const View& a, const View& b, const View& c);

// These work along the last dimension, which is contiguous.
OpPointer MakeNorm(bool centers, float epsilon, const View& x, const View& weight, const View& bias,
                   const View& y);
// activation(x * scale + shift + residual), where `scale` and `shift` repeat along the innermost
// run of rows. `shift` and `residual` may be absent.
struct ScaleShift {
  View x;
  View scale;
  View shift;
  View residual;
  kernels::Activation activation;
};
// All views are aligned, like the next op's.
OpPointer MakeScaleShift(const ScaleShift& terms, const View& y);
// Over the innermost run of rows, along which `mean` and `variance` repeat.
OpPointer MakeMoments(const View& x, const View& mean, const View& variance);
OpPointer MakeSoftmax(bool logarithm, const View& x, const View& y);
// The last three have a length of 1 there.
OpPointer MakeCrossEntropy(int64_t ignored, float smoothing, const View& x, const View& targets,
                           const View& log_sums, const View& losses);

// softmax(query * key^T * scale + bias), with `fill` for the scores where `mask` is not 0.
struct Scores {
  View query;  // [..., queries, width], with a contiguous last dimension, like the key and value.
  View key;
  View bias;  // [..., queries, keys], with a stride of 0 or 1 between queries. It may be absent,
  View mask;  // and so may this.
  float scale = 1;
  float fill = 0;
  bool causal = false;
  DropoutSpec dropout;
};
OpPointer MakeAttention(const Scores& scores, const View& value, const View& out);

// One direction of one recurrent layer. All but the weight and the bias are whole, dense buffers.
struct Recurrence {
  kernels::CellArgs::Kind kind = kernels::CellArgs::kLstm;
  bool reverse = false;
  View gates;    // [sequence, time, gate], the input's terms. They are overwritten.
  View weight;   // [gate, hidden], with a contiguous last dimension.
  View bias;     // May be absent,
  View lengths;  // and so may this.
  // [sequence, time + 1, hidden]. The first state is given in the first row, or if `reverse` in
  // the last. A plain layer has no cell, and a GRU's needs no first state.
  View hidden;
  View cell;
};
OpPointer MakeRecurrence(const Recurrence& recurrence);

// Between two whole buffers, of which one holds floats.
OpPointer MakeConversion(const View& from, DType from_dtype, const View& to, DType to_dtype);

// Calls that LibTorch runs on the whole batch. Each value is a whole, pinned buffer.
struct LibTorchCalls {
  std::vector<int> calls;
  std::vector<std::pair<int, View>> outputs;  // With their ids, like the next.
  std::vector<std::pair<int, View>> inputs;
  std::vector<View> parameters;  // The trained variables that the calls read.
};
OpPointer MakeLibTorchCalls(LibTorchCalls calls);

}  // namespace podring::strided

// Writes a program. Each method takes any views, and copies only those that its op cannot read.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "executor/engine/strided/ir/program.h"
#include "executor/engine/strided/lowering/lowering.h"
#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {

class Builder {
 public:
  using Function = kernels::Function;

  explicit Builder(LoweringOptions options) : options_(options) {}

  Program& program() { return program_; }
  void set_layer(std::string layer) { layer_ = std::move(layer); }
  void Emit(OpPointer op);

  // A row-major buffer. Its size follows from the extents.
  View AddBuffer(Buffer buffer, const Extents& extents);
  View Constant(double value);
  std::optional<float> ConstantIn(const View& x) const;

  // These change the layout, by a copy if they must. A dense view shows a whole buffer, in
  // row-major order but for the batch.
  bool IsDense(const View& x) const;
  View Dense(const View& x) { return IsDense(x) ? Simplified(x) : DenseCopy(x); }
  View DenseCopy(const View& x);
  void Copy(View from, View to);
  View Plain(const View& x, int axis);
  View Contiguous(const View& x, int axis);
  View Reshape(const View& x, const Extents& extents);
  View Slice(const View& x, int axis, int64_t first, int64_t count, int64_t step = 1);
  // Windows along an axis, as Tensor.unfold has them.
  View Unfold(const View& x, int axis, int64_t size, int64_t step, int64_t dilation = 1);
  View Join(std::vector<View> parts, int axis);
  View Pad(const View& x, int axis, int64_t before, int64_t after, float value);

  // Elementwise, with broadcasting.
  View Map(const Function& function, const View& a, const View& b = {}, const View& c = {});
  View Affine(const View& x, double scale, double shift = 0);
  View Add(const View& x, const View& y, double y_scale = 1);
  View Multiply(const View& x, const View& y);
  View Divide(const View& x, const View& y);
  View Unary(kernels::Instruction::Code code, const View& x, kernels::Activation activation = {});
  View Equal(const View& x, double value);
  View Fill(const View& x, const View& mask, double value);
  View Dropout(const View& x, const DropoutSpec& dropout);

  // x * scale + shift, where the last two vary only by sample and by channel.
  View ScaleChannels(const View& x, const View& scale, const View& shift);

  // These keep the axes, with a length of 1. Of one that has the batch, that remains.
  View Sum(const View& x, std::span<const int> axes, double scale = 1);
  struct Moments {
    View mean;
    View variance;
  };
  Moments MomentsOf(const View& x, std::span<const int> axes);
  // The mean over all samples of function(a, b), which ends a stage.
  View BatchMean(const Function& function, const View& a, const View& b = {});

  // These work along the last dimension.
  View Norm(bool centers, double epsilon, const View& x, const View& weight, const View& bias);
  View Softmax(const View& x, bool logarithm);
  View CrossEntropy(const View& x, const View& targets, int64_t ignored, double smoothing);

  // In the dims of torch's functions.
  View Linear(const View& x, const View& weight, const View& bias);
  View Matmul(const View& a, const View& b);  // Of two or more dimensions each.
  View Conv1d(const View& x, const View& weight, const View& bias, kernels::Slide window,
              int64_t length);
  View Conv2d(const View& x, View weight, const View& bias, Conv2dSpec spec, int64_t height,
              int64_t width);
  // Depthwise convolution, or max pooling if the weight is absent.
  View Windows(const View& x, const View& weight, Window2d window, int64_t height, int64_t width);
  View Resample(const View& x, int axis, Resampling outputs);
  View Attention(Scores scores, const View& value);

  // One direction of one layer. The input is [sequence, time, feature], and a state
  // [sequence, hidden].
  struct RecurrentLayer {
    kernels::CellArgs::Kind kind;
    bool reverse = false;
    std::span<const View> parameters;  // w_ih and w_hh, and then any b_ih and b_hh.
    std::vector<View> states;          // The hidden one, and an LSTM's cell.
    View lengths;
  };
  // Returns the outputs, and replaces the layer's first states by its last.
  View Recur(const View& x, RecurrentLayer& layer);

 private:
  // As a stride, for Allocate.
  static constexpr int64_t kRepeats = -1;

  // What is known of how a buffer was computed. A later call may then take a shorter way from the
  // same sources, which leaves the buffer to be dropped unless something else reads it.
  struct Padding {
    View result;
    View source;
    int64_t before = 0;
  };
  struct Convolution {
    View result;
    View x;
    View weight;
    View bias;
    kernels::Slide window;
  };
  struct Scaling {
    View result;
    ScaleShift terms;
  };
  struct PartialAttention {
    View result;
    Scores scores;
    bool normalized = false;
  };

  View Allocate(View shape);
  View AllocateRows(const View& x, int64_t features);
  View Apply(const MapSpec& spec, View a, View b = {}, View c = {});
  View Reduce(const Function& function, View a, View b, std::span<const int> axes, bool batch);
  View AsPixels(const View& x);
  View MergeGroups(const View& weight, int64_t& groups);
  View AsPatchWeights(const View& weight);
  View AllocatePixels(const View& like, int64_t height, int64_t width, int64_t channels);
  View AsMatrix(const View& x);
  View AsVector(const View& x, int64_t size);

  // In channels.cc. The last three give nothing unless that saves a pass over a channels-last `x`.
  bool IsChannelsLast(const View& x) const;
  const ScaleShift* ScalingBehind(const View& x) const;
  View EmitScaleShift(ScaleShift terms);
  std::optional<View> ActivateScaled(const View& x, kernels::Activation activation);
  std::optional<View> AddToScaled(const View& x, const View& residual);
  std::optional<View> GateChannels(const View& x, const View& gate);

  // In attention.cc. Each of the first five notes that `result` is a further step from scores `x`.
  void NoteScale(const View& x, double scale, const View& result);
  void NoteBias(const View& x, const View& bias, const View& result);
  void NoteFill(const View& x, const View& mask, float value, const View& result);
  void NoteSoftmax(const View& x, const View& result);
  void NoteDropout(const View& x, const DropoutSpec& dropout, const View& result);
  std::optional<PartialAttention> AttentionBehind(const View& x) const;
  std::optional<PartialAttention> ScoresBehind(const View& x, const View& result) const;

  LoweringOptions options_;
  Program program_;
  std::string layer_;
  // So that layers which read the same value share one copy of it.
  std::map<std::pair<View, int>, View> contiguous_;
  std::map<std::pair<View, double>, View> comparisons_;
  std::map<View, View> rounded_;
  // By buffer.
  std::map<int, Padding> paddings_;
  std::map<int, Convolution> convolutions_;
  std::map<int, Scaling> scalings_;
  std::map<int, PartialAttention> attentions_;
};

// The same dimensions, for a new buffer in row-major order.
View Unordered(View view);

}  // namespace podring::strided

// A convolution of any window, as a matrix product on the patches of a run of pixels. A transposed
// convolution is the same with the image and the rows swapped.
#include <algorithm>

#include "executor/engine/strided/ops/image_runs.h"
#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {
namespace {

class Conv2d final : public Op {
 public:
  Conv2d(const Conv2dSpec& spec, const View& x, const View& weight, const View& bias, const View& y)
      : Op({{y, Operand::kOutput},
            {x, spec.transposed ? Operand::kInput : Operand::kAddedInput},
            {weight},
            {bias}}),
        spec_(spec),
        loops_({Leading(y, 3), Leading(x, 3)}, Loops::Leaves::kRows),
        image_(spec.transposed ? kY : kX),
        rows_(spec.transposed ? kX : kY),
        pixels_(view(rows_).size(-3) * view(rows_).size(-2)),
        patch_(weight.size(0)),
        filters_(weight.size(1) / spec.groups),
        patch_stride_(OddLines(patch_ + kStateAlignment)),
        most_rows_(std::max(kRunFloats / patch_stride_, kFewestRows)) {}

  std::string name() const override {
    return spec_.transposed ? "transposed convolution" : "convolution";
  }
  bool heavy() const override { return true; }
  int64_t least_samples() const override { return std::max<int64_t>(kFewestRows / pixels_, 1); }
  bool NeedsValues(int operand) const override {
    return (operand == kX && HasGradient(kWeight)) || (operand == kWeight && HasGradient(kX));
  }

  Needs Bind(const Machine& machine, int64_t /*most_samples*/) override {
    group_floats_ = std::max(machine.kernels.packed_floats(patch_, filters_),
                             machine.kernels.packed_floats(filters_, patch_));
    return {.prepared_floats = spec_.groups * group_floats_,
            .scratch_floats = most_rows_ * patch_stride_};
  }

  void Prepare(const Frame& frame, bool backward) override {
    if (backward && !HasGradient(kX)) return;
    const bool to_rows = backward == spec_.transposed;
    for (int64_t group = 0; group < spec_.groups; ++group) {
      const kernels::Matrix weight = Weights(frame.Values(operands[kWeight]), group);
      frame.kernels.pack(to_rows ? weight : Transposed(weight), to_rows ? patch_ : filters_,
                         to_rows ? filters_ : patch_, frame.prepared + group * group_floats_,
                         frame.part, frame.parts);
    }
  }

  void Forward(const Frame& frame) override {
    float* x = frame.Values(operands[kX]);
    float* y = frame.Values(operands[kY]);
    float* bias = frame.Values(operands[kBias]);
    if (spec_.transposed) FillWithBias(frame, y, bias);
    ForEachGroup(frame, [&](const ImageRun& run, int64_t group) {
      if (spec_.transposed) return AddToImage(frame, run, group, x, y);
      MovePatches(frame, run, group, frame.kernels.gather_patches, x);
      PatchesToRows(frame, run, group, y, bias, /*accumulate=*/false);
    });
  }

  void Backward(const Frame& frame) override {
    float* x = frame.Values(operands[kX]);
    float* dx = frame.Gradient(operands[kX]);
    float* dy = frame.Gradient(operands[kY]);
    const int64_t channels = view(kY).size(-1);
    frame.AddTo({.data = frame.Gradient(operands[kBias]), .column = 1}, {dy, channels, 1},
                PixelsOf(view(kY), frame), channels);
    ForEachGroup(frame, [&](const ImageRun& run, int64_t group) {
      if (spec_.transposed || HasGradient(kWeight)) {
        MovePatches(frame, run, group, frame.kernels.gather_patches, spec_.transposed ? dy : x);
      }
      if (HasGradient(kWeight)) AddWeightGradient(frame, run, group, spec_.transposed ? x : dy);
      if (!HasGradient(kX)) return;
      if (!spec_.transposed) return AddToImage(frame, run, group, dy, dx);
      PatchesToRows(frame, run, group, dx, /*bias=*/nullptr, operands[kX].accumulate);
    });
  }

 private:
  enum { kY, kX, kWeight, kBias };
  static constexpr int64_t kRunFloats = 24 * 1024;  // Of the patches, which stay in the cache.
  static constexpr int64_t kFewestRows = 192;  // Each run reads the weights and their gradient.

  kernels::Matrix Patches(const Frame& frame) const { return {frame.scratch, patch_stride_, 1}; }
  kernels::Matrix Weights(float* data, int64_t group) const {
    return MatrixOf(view(kWeight), data + group * filters_ * view(kWeight).stride(1));
  }
  kernels::Matrix Rows(const ImageRun& run, int64_t group, float* data) const {
    const int64_t stride = spec_.groups * filters_;
    return {run.images.At(rows_, data) + run.items.begin * stride + group * filters_, stride, 1};
  }

  void ForEachGroup(const Frame& frame,
                    absl::FunctionRef<void(const ImageRun&, int64_t)> visit) const {
    ForEachRun(loops_, frame.samples.size(), pixels_, most_rows_, [&](const ImageRun& run) {
      for (int64_t group = 0; group < spec_.groups; ++group) visit(run, group);
    });
  }

  void FillWithBias(const Frame& frame, float* y, float* bias) const {
    float zero = 0;
    const int64_t channels = view(kY).size(-1);
    const kernels::Matrix each = {bias != nullptr ? bias : &zero, 0, bias != nullptr ? 1 : 0};
    frame.kernels.map({}, {.rows = PixelsOf(view(kY), frame),
                           .columns = channels,
                           .a = each,
                           .out = {y, channels, 1}});
  }

  void MovePatches(const Frame& frame, const ImageRun& run, int64_t group,
                   void (*kernel)(const kernels::PatchArgs&), float* data) const {
    const int64_t channels = view(image_).size(-1) / spec_.groups;
    run.ForEachImage(image_, data + group * channels, [&](float* image, Range own, int64_t row) {
      kernel({.down = spec_.window.down,
              .across = spec_.window.across,
              .image = ImageOf(view(image_), image),
              .channels = channels,
              .width = view(rows_).size(-2),
              .first = own.begin,
              .count = own.size(),
              .patches = {frame.scratch + row * patch_stride_, patch_stride_, 1}});
    });
  }

  void PatchesToRows(const Frame& frame, const ImageRun& run, int64_t group, float* rows,
                     const float* bias, bool accumulate) const {
    frame.Gemm({.m = run.items.size(),
                .n = filters_,
                .k = patch_,
                .a = Patches(frame),
                .b = {.data = frame.prepared + group * group_floats_},
                .c = Rows(run, group, rows),
                .accumulate = accumulate,
                .bias = bias != nullptr ? bias + group * filters_ : nullptr,
                .packed_k = patch_});
  }

  void AddToImage(const Frame& frame, const ImageRun& run, int64_t group, float* rows,
                  float* image) const {
    frame.Gemm({.m = run.items.size(),
                .n = patch_,
                .k = filters_,
                .a = Rows(run, group, rows),
                .b = {.data = frame.prepared + group * group_floats_},
                .c = Patches(frame),
                .packed_k = filters_});
    MovePatches(frame, run, group, frame.kernels.add_patches, image);
  }

  void AddWeightGradient(const Frame& frame, const ImageRun& run, int64_t group,
                         float* rows) const {
    frame.Gemm({.m = patch_,
                .n = filters_,
                .k = run.items.size(),
                .a = Transposed(Patches(frame)),
                .b = Rows(run, group, rows),
                .c = Weights(frame.Gradient(operands[kWeight]), group),
                .accumulate = true});
  }

  Conv2dSpec spec_;
  Loops loops_;
  int image_;        // The operand that the window moves over,
  int rows_;         // and the one with a pixel for each of the window's places.
  int64_t pixels_;   // Of that, in an image.
  int64_t patch_;    // Floats,
  int64_t filters_;  // and filters, of one group.
  int64_t patch_stride_;
  int64_t most_rows_;
  int64_t group_floats_ = 0;
};

}  // namespace

OpPointer MakeConv2d(const Conv2dSpec& spec, const View& x, const View& weight, const View& bias,
                     const View& y) {
  return std::make_unique<Conv2d>(spec, x, weight, bias, y);
}

}  // namespace podring::strided

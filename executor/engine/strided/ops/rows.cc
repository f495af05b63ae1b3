// Norms, softmax and cross-entropy, each of which takes the last dimension whole.
#include <absl/strings/str_cat.h>

#include <utility>

#include "executor/engine/strided/ir/loops.h"
#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {
namespace {

class RowOp : public Op {
 protected:
  enum { kY, kX };

  // The first `aligned` operands have a row for each of the input's.
  RowOp(std::vector<Operand> all, int aligned) : Op(std::move(all)), loops_(LoopsOver(aligned)) {}

  void ForEachBlock(const Frame& frame,
                    absl::FunctionRef<void(const kernels::RowArgs&, const Loops::Block&)> visit) {
    loops_.ForEach(frame.samples.size(), [&](const Loops::Block& block) {
      visit({.rows = block.rows.size,
             .columns = view(kX).size(-1),
             .x = block.RowsOf(kX, frame.Values(operands[kX])),
             .y = block.RowsOf(kY, frame.Values(operands[kY])),
             .dy = block.RowsOf(kY, frame.Gradient(operands[kY])),
             .dx = block.RowsOf(kX, frame.Gradient(operands[kX])),
             .accumulate = operands[kX].accumulate},
            block);
    });
  }

 private:
  Loops LoopsOver(int aligned) const {
    std::vector<View> views(aligned);
    for (int i = 0; i < aligned; ++i) views[i] = Leading(view(i), 1);
    return {views, Loops::Leaves::kRows};
  }

  Loops loops_;
};

class Norm final : public RowOp {
 public:
  Norm(bool centers, float epsilon, const View& x, const View& weight, const View& bias,
       const View& y)
      : RowOp({{y, Operand::kOutput}, {x}, {weight}, {bias}}, /*aligned=*/2),
        centers_(centers),
        epsilon_(epsilon) {}

  std::string name() const override { return centers_ ? "layer norm" : "RMS norm"; }
  bool NeedsValues(int operand) const override { return operand == kX || operand == kWeight; }

  void Forward(const Frame& frame) override { Run(frame, frame.kernels.normalize); }
  void Backward(const Frame& frame) override { Run(frame, frame.kernels.normalize_backward); }

 private:
  enum { kWeight = 2, kBias };

  void Run(const Frame& frame, decltype(kernels::StridedTable::normalize) kernel) {
    const kernels::NormArgs norm = {.centers = centers_,
                                    .epsilon = epsilon_,
                                    .weight = frame.Values(operands[kWeight]),
                                    .bias = frame.Values(operands[kBias]),
                                    .weight_gradient = frame.Gradient(operands[kWeight]),
                                    .bias_gradient = frame.Gradient(operands[kBias])};
    ForEachBlock(frame, [&](const auto& rows, const auto& /*block*/) { kernel(rows, norm); });
  }

  bool centers_;
  float epsilon_;
};

class ScaleShiftOp final : public RowOp {
 public:
  ScaleShiftOp(const ScaleShift& terms, const View& y)
      : RowOp({{y, Operand::kOutput},
               {terms.x},
               {terms.scale, Operand::kAddedInput},
               {terms.shift, Operand::kAddedInput},
               {terms.residual}},
              /*aligned=*/5),
        activation_(terms.activation) {}

  std::string name() const override { return view(kShift).present() ? "norm" : "gate"; }
  bool NeedsValues(int operand) const override {
    if (operand != kResidual) return operand != kY;
    return activation_.kind != kernels::Activation::kIdentity;
  }

  void Forward(const Frame& frame) override { Run(frame, frame.kernels.scale_shift, true); }
  void Backward(const Frame& frame) override {
    Run(frame, frame.kernels.scale_shift_backward, NeedsValues(kResidual));
  }

 private:
  enum { kScale = 2, kShift, kResidual };

  void Run(const Frame& frame, decltype(kernels::StridedTable::scale_shift) kernel,
           bool reads_residual) {
    const Operand& residual = operands[kResidual];
    ForEachBlock(frame, [&](const kernels::RowArgs& rows, const Loops::Block& block) {
      kernel(rows, {.activation = activation_,
                    .scale = block.At(kScale, frame.Values(operands[kScale])),
                    .shift = block.At(kShift, frame.Values(operands[kShift])),
                    .scale_gradient = block.At(kScale, frame.Gradient(operands[kScale])),
                    .shift_gradient = block.At(kShift, frame.Gradient(operands[kShift])),
                    .residual =
                        block.RowsOf(kResidual, reads_residual ? frame.Values(residual) : nullptr),
                    .residual_gradient = block.RowsOf(kResidual, frame.Gradient(residual)),
                    .accumulate_residual = residual.accumulate});
    });
  }

  kernels::Activation activation_;
};

class MomentsOp final : public RowOp {
 public:
  MomentsOp(const View& x, const View& mean, const View& variance)
      : RowOp({{mean, Operand::kOutput}, {x}, {variance, Operand::kOutput}}, /*aligned=*/3) {}

  std::string name() const override { return "moments"; }
  bool NeedsValues(int operand) const override { return operand != kVariance; }

  void Forward(const Frame& frame) override { Run(frame, frame.kernels.moments); }
  void Backward(const Frame& frame) override { Run(frame, frame.kernels.moments_backward); }

 private:
  enum { kVariance = 2 };

  void Run(const Frame& frame, decltype(kernels::StridedTable::moments) kernel) {
    ForEachBlock(frame, [&](const kernels::RowArgs& rows, const Loops::Block& block) {
      kernel(rows, {.mean = rows.y.data,
                    .variance = block.At(kVariance, frame.Values(operands[kVariance])),
                    .mean_gradient = rows.dy.data,
                    .variance_gradient = block.At(kVariance, frame.Gradient(operands[kVariance]))});
    });
  }
};

class Softmax final : public RowOp {
 public:
  Softmax(bool logarithm, const View& x, const View& y)
      : RowOp({{y, Operand::kOutput}, {x}}, /*aligned=*/2), logarithm_(logarithm) {}

  std::string name() const override { return "softmax"; }
  bool NeedsValues(int operand) const override { return operand == kY; }

  void Forward(const Frame& frame) override { Run(frame, frame.kernels.softmax); }
  void Backward(const Frame& frame) override { Run(frame, frame.kernels.softmax_backward); }

 private:
  void Run(const Frame& frame, decltype(kernels::StridedTable::softmax) kernel) {
    ForEachBlock(frame, [&](const auto& rows, const auto& /*block*/) { kernel(rows, logarithm_); });
  }

  bool logarithm_;
};

class CrossEntropy final : public RowOp {
 public:
  CrossEntropy(int64_t ignored, float smoothing, const View& x, const View& targets,
               const View& log_sums, const View& losses)
      : RowOp({{losses, Operand::kOutput}, {x}, {Detached(targets)}, {log_sums, Operand::kOutput}},
              /*aligned=*/4),
        ignored_(static_cast<float>(ignored)),
        smoothing_(smoothing) {}

  std::string name() const override { return "cross-entropy"; }
  bool NeedsValues(int operand) const override { return operand != kY; }

  void Forward(const Frame& frame) override {
    ForEachBlock(frame, [&](const kernels::RowArgs& rows, const Loops::Block& block) {
      const kernels::CrossEntropyArgs loss = LossOf(frame, block);
      for (int64_t i = 0; i < rows.rows; ++i) Check(loss.targets.data[i * loss.targets.row]);
      frame.kernels.cross_entropy(rows, loss);
    });
  }

  void Backward(const Frame& frame) override {
    ForEachBlock(frame, [&](const kernels::RowArgs& rows, const Loops::Block& block) {
      frame.kernels.cross_entropy_backward(rows, LossOf(frame, block));
    });
  }

 private:
  enum { kTargets = 2, kLogSums };

  kernels::CrossEntropyArgs LossOf(const Frame& frame, const Loops::Block& block) const {
    return {.targets = block.RowsOf(kTargets, frame.Values(operands[kTargets])),
            .log_sums = block.RowsOf(kLogSums, frame.Values(operands[kLogSums])),
            .ignored = ignored_,
            .smoothing = smoothing_};
  }

  void Check(float target) const {
    const int64_t classes = view(kX).size(-1);
    if (target == ignored_ || (target >= 0 && target < static_cast<float>(classes))) return;
    throw BadValue(absl::StrCat("a label is ", target, ", but the model scores the classes 0 to ",
                                classes - 1, " and its loss ignores ", ignored_,
                                "; correct the labels, or give the model more classes"));
  }

  float ignored_;
  float smoothing_;
};

}  // namespace

OpPointer MakeNorm(bool centers, float epsilon, const View& x, const View& weight, const View& bias,
                   const View& y) {
  return std::make_unique<Norm>(centers, epsilon, x, weight, bias, y);
}

OpPointer MakeScaleShift(const ScaleShift& terms, const View& y) {
  return std::make_unique<ScaleShiftOp>(terms, y);
}

OpPointer MakeMoments(const View& x, const View& mean, const View& variance) {
  return std::make_unique<MomentsOp>(x, mean, variance);
}

OpPointer MakeSoftmax(bool logarithm, const View& x, const View& y) {
  return std::make_unique<Softmax>(logarithm, x, y);
}

OpPointer MakeCrossEntropy(int64_t ignored, float smoothing, const View& x, const View& targets,
                           const View& log_sums, const View& losses) {
  return std::make_unique<CrossEntropy>(ignored, smoothing, x, targets, log_sums, losses);
}

}  // namespace podring::strided

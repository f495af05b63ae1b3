// Elementwise functions, copies and sums. Their gradients are such functions too.
#include <algorithm>
#include <array>
#include <string_view>

#include "executor/engine/dropout_mask.h"
#include "executor/engine/strided/ir/loops.h"
#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {
namespace {

class Map final : public Op {
 public:
  Map(const MapSpec& spec, const View& a, const View& b, const View& c, const View& out)
      : Op({{out, Operand::kOutput}, {a}, {b}, {c}}),
        spec_(spec),
        loops_({out, a, b, c, Drops() ? UnitsOf(out) : View()}, Loops::Leaves::kRowsAndColumns,
               /*by_sample=*/Drops()) {}

  std::string name() const override {
    if (spec_.reduces) return "sum";
    if (Drops()) return "dropout";
    return spec_.function.code == Function::kUnary ? "activation" : "arithmetic";
  }

  bool NeedsValues(int operand) const override {
    for (const int input : {kA, kB, kC}) {
      if (!HasGradient(input)) continue;
      const std::array<int, 3> sources = SlopeOf(input, spec_.function).sources;
      if (operand != kOut && std::ranges::count(sources, operand) > 0) return true;
    }
    return false;
  }

  void Forward(const Frame& frame) override {
    float* out = frame.Values(operands[kOut]);
    if (spec_.reduces) std::fill_n(out, SumsIn(frame), 0.0F);
    Run(frame, {Scaled(frame), {kA, kB, kC}}, kOut, out, spec_.reduces);
  }

  void Backward(const Frame& frame) override {
    for (const int input : {kA, kB, kC}) {
      if (!HasGradient(input)) continue;
      Run(frame, SlopeOf(input, Scaled(frame)), input, frame.Gradient(operands[input]),
          operands[input].accumulate);
    }
  }

 private:
  using Function = kernels::Function;
  enum { kOut, kA, kB, kC, kUnits, kNone };

  // A function with the operands that it reads. There, kOut stands for the output's gradient.
  struct Application {
    Function function;
    std::array<int, 3> sources = {kOut, kNone, kNone};
  };

  bool Drops() const { return spec_.function.code == Function::kDropout; }

  static Application SlopeOf(int input, Function f) {
    const auto as = [&](Function::Code code) {
      f.code = code;
      f.shift = 0;
      return f;
    };
    const int other = input == kA ? kB : kA;
    switch (f.code) {
      case Function::kUnary:
        return {as(Function::kUnarySlope), {kA, kOut, kNone}};
      case Function::kAdd:
        return {input == kA ? Function() : as(Function::kAffine)};
      case Function::kMultiply:
      case Function::kMultiplyAdd:
        if (input == kC) return {};
        return {as(Function::kMultiply), {kOut, other, kNone}};
      case Function::kDivide:
        if (input == kB) return {as(Function::kDivisorSlope), {kA, kB, kOut}};
        return {f, {kOut, kB, kNone}};
      case Function::kFill:
        return {as(Function::kFill), {kOut, kB, kNone}};
      case Function::kDeviation:
        return {as(Function::kDeviationSlope), {input, other, kOut}};
      default:
        return {as(f.code)};
    }
  }

  // The output's stride between samples. It is 0 for a mean over them, and none without a batch.
  std::optional<int64_t> SampleStride() const {
    for (const Dim& dim : view(kOut).dims) {
      const auto batch = std::ranges::find(dim, Factor::kBatch, &Factor::size);
      if (batch != dim.end()) return batch->stride;
    }
    return std::nullopt;
  }

  int64_t SumsIn(const Frame& frame) const {
    int64_t sums = SampleStride().value_or(0) > 0 ? frame.samples.size() : 1;
    for (const Dim& dim : view(kOut).dims) {
      for (const Factor factor : dim)
        sums *= factor.batch() || factor.stride == 0 ? 1 : factor.size;
    }
    return sums;
  }

  Function Scaled(const Frame& frame) const {
    Function function = spec_.function;
    if (spec_.reduces && SampleStride() == 0) function.scale /= frame.samples.size();
    return function;
  }

  void Run(const Frame& frame, const Application& applied, int target, float* out,
           bool accumulate) const {
    std::array<float*, 3> data = {};
    std::ranges::transform(applied.sources, data.begin(), [&](int source) -> float* {
      if (source == kNone) return nullptr;
      return source == kOut ? frame.Gradient(operands[kOut]) : frame.Values(operands[source]);
    });
    loops_.ForEach(frame.samples.size(), [&](const Loops::Block& block) {
      const kernels::Matrix units = block.Of(kUnits, nullptr);
      frame.kernels.map(
          applied.function,
          {.rows = block.rows.size,
           .columns = block.columns.size,
           .a = block.Of(applied.sources[0], data[0]),
           .b = block.Of(applied.sources[1], data[1]),
           .c = block.Of(applied.sources[2], data[2]),
           .out = block.Of(target, out),
           .accumulate = accumulate,
           .dropout = spec_.dropout.For(frame.pass, frame.samples.begin + block.sample),
           .unit = block.offsets[kUnits],
           .unit_strides = {.row = units.row, .column = units.column}});
    });
  }

  MapSpec spec_;
  Loops loops_;
};

class MovingAverage final : public Op {
 public:
  MovingAverage(const Variable& running, const View& value, float momentum,
                int64_t values_per_sample, bool unbiased)
      : Op({{Detached(value)}}),
        range_(running.range),
        momentum_(momentum),
        values_per_sample_(values_per_sample),
        unbiased_(unbiased) {}

  std::string name() const override { return "running statistics"; }
  bool has_effect() const override { return true; }
  bool NeedsValues(int /*operand*/) const override { return false; }

  void Forward(const Frame& frame) override {
    const auto count = static_cast<float>(values_per_sample_ * frame.samples.size());
    // One value has no variance, so it leaves the statistics as they were.
    const float momentum = count > 1 ? momentum_ : 0;
    const float correction = unbiased_ && count > 1 ? count / (count - 1) : 1;
    const float* value = frame.Values(operands[0]);
    for (int64_t i = range_.begin; i < range_.end; ++i) {
      frame.pass.update[i] =
          (1 - momentum) * frame.pass.state[i] + momentum * correction * *value++;
    }
  }
  void Backward(const Frame& /*frame*/) override {}

 private:
  Range range_;
  float momentum_;
  int64_t values_per_sample_;
  bool unbiased_;
};

}  // namespace

// As KeyedDraws has it for LibTorch.
kernels::Dropout DropoutSpec::For(const Pass& pass, int64_t sample) const {
  if (probability == 0) return {};
  RandomKey key = pass.dropout.Child(id);
  for (int mask = 0; mask < skipped; ++mask) key = key.Child(1);
  return {.key = key.Child(sample).bits(),
          .threshold = static_cast<uint32_t>(DropThreshold(probability)),
          .scale = KeptScale(probability)};
}

OpPointer MakeMap(const MapSpec& spec, const View& a, const View& b, const View& c,
                  const View& out) {
  return std::make_unique<Map>(spec, a, b, c, out);
}

OpPointer MakeMovingAverage(const Variable& running, const View& value, float momentum,
                            int64_t values_per_sample, bool unbiased) {
  return std::make_unique<MovingAverage>(running, value, momentum, values_per_sample, unbiased);
}

}  // namespace podring::strided

// How values that a strided program cannot compute get into it.
#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "executor/engine/strided/ops/ops.h"
#include "executor/engine/torch_module.h"

namespace podring::strided {
namespace {

// Masks, lengths and classes are floats within a program.
class Conversion final : public Op {
 public:
  Conversion(const View& from, DType from_dtype, const View& to, DType to_dtype)
      : Op({{to, Operand::kOutput}, {Detached(from)}}), from_(from_dtype), to_(to_dtype) {}

  std::string name() const override { return "conversion"; }
  bool NeedsValues(int /*operand*/) const override { return false; }

  void Forward(const Frame& frame) override {
    if (to_ == DType::kBool) return Convert<float, bool>(frame);
    if (to_ == DType::kInt64) return Convert<float, int64_t>(frame);
    if (from_ == DType::kInt64) return Convert<int64_t, float>(frame);
    if (from_ == DType::kInt32) return Convert<int32_t, float>(frame);
    Convert<uint8_t, float>(frame);
  }
  void Backward(const Frame& /*frame*/) override {}

 private:
  enum { kTo, kFrom };

  template <typename T>
  T* First(const Frame& frame, int operand) const {
    if constexpr (std::is_same_v<T, float>) {
      return frame.Values(operands[operand]);
    } else {
      const Place& place = operands[operand].values;
      return static_cast<T*>(place.fixed) + frame.samples.begin * place.sample_stride;
    }
  }

  template <typename From, typename To>
  void Convert(const Frame& frame) const {
    const int64_t count =
        view(kTo).SampleSize() * (view(kTo).HasBatch() ? frame.samples.size() : 1);
    const From* from = First<From>(frame, kFrom);
    To* to = First<To>(frame, kTo);
    if constexpr (std::is_same_v<To, int64_t>) {
      if (std::any_of(from, from + count, [](float x) { return std::abs(x) >= 0x1p24F; })) {
        throw BadValue(
            "the model computes with integers past 2^24 amid its layers; pass --engine torch");
      }
    }
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
  }

  DType from_;
  DType to_;
};

class InLibTorch final : public Op {
 public:
  explicit InLibTorch(LibTorchCalls calls) : Op({}), calls_(std::move(calls)) {
    for (const auto& [id, view] : calls_.outputs) operands.push_back({view, Operand::kOutput});
    for (const auto& [id, view] : calls_.inputs) operands.push_back({view, Operand::kAddedInput});
    for (const View& view : calls_.parameters) operands.push_back({view, Operand::kAddedInput});
  }

  std::string name() const override { return delegates() ? "LibTorch" : "LibTorch for constants"; }
  bool delegates() const override { return !calls_.inputs.empty(); }
  bool takes_whole_batch() const override { return true; }
  bool NeedsValues(int /*operand*/) const override { return false; }

  Needs Bind(const Machine& machine, int64_t /*most_samples*/) override {
    StageContext context = machine.context;
    const std::vector<const Variable*> variables = context.model.VariablesOf(calls_.calls);
    context.calls = calls_.calls;
    context.begun = {variables.begin(), variables.end()};
    context.whole_batch = true;
    auto operand = operands.begin();
    const auto describe = [&](const auto& values, std::vector<int>& ids,
                              std::vector<Tensor>& tensors) {
      ids.clear();
      tensors.clear();
      for (const auto& [id, view] : values) {
        const proto::Value& value = context.model.value(id);
        ids.push_back(id);
        tensors.push_back({.type = {.dtype = ParseDType(value.dtype()),
                                    .dims = SampleDims(value).value_or(DimsAt(value, 1))},
                           .data = operand->values.fixed,
                           .gradient = static_cast<float*>(operand->gradient.fixed),
                           .accumulate = true});
        ++operand;
      }
    };
    describe(calls_.outputs, context.output_ids, context.outputs);
    describe(calls_.inputs, context.input_ids, context.inputs);
    absl::StatusOr<std::unique_ptr<Stage>> stage = MakeLibTorchStage(context);
    if (!stage.ok()) throw std::runtime_error(std::string(stage.status().message()));
    stage_ = *std::move(stage);
    return {};
  }

  void Forward(const Frame& frame) override {
    Pass pass = frame.pass;
    pass.only_totals = false;
    stage_->Forward(pass);
  }
  void Backward(const Frame& frame) override { stage_->Backward(frame.pass); }

 private:
  LibTorchCalls calls_;
  std::unique_ptr<Stage> stage_;
};

}  // namespace

OpPointer MakeConversion(const View& from, DType from_dtype, const View& to, DType to_dtype) {
  return std::make_unique<Conversion>(from, from_dtype, to, to_dtype);
}

OpPointer MakeLibTorchCalls(LibTorchCalls calls) {
  return std::make_unique<InLibTorch>(std::move(calls));
}

}  // namespace podring::strided

// How values that a strided program cannot compute get into it.
#include <algorithm>
#include <stdexcept>
#include <utility>

#include "executor/engine/strided/ops/ops.h"
#include "executor/engine/torch_module.h"

namespace podring::strided {
namespace {

// Masks, lengths and classes are floats within a program. Only masks leave it again.
class Conversion final : public Op {
 public:
  Conversion(const View& from, DType from_dtype, const View& to, DType to_dtype)
      : Op({{to, Operand::kOutput}, {Detached(from)}}), from_(from_dtype), to_(to_dtype) {}

  std::string name() const override { return "conversion"; }
  bool NeedsValues(int /*operand*/) const override { return false; }

  void Forward(const Frame& frame) override {
    if (to_ == DType::kBool) return Convert<float, bool>(frame);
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
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
  }

  DType from_;
  DType to_;
};

class LibTorchCalls final : public Op {
 public:
  LibTorchCalls(std::vector<int> calls, int id, const std::vector<View>& variables, const View& out)
      : Op({{out, Operand::kOutput}}), calls_(std::move(calls)), id_(id) {
    for (const View& variable : variables) operands.push_back({variable, Operand::kAddedInput});
  }

  std::string name() const override { return "LibTorch for constants"; }
  bool takes_whole_batch() const override { return true; }
  bool NeedsValues(int /*operand*/) const override { return false; }

  Needs Bind(const Machine& machine, int64_t /*most_samples*/) override {
    const Model& model = machine.context.model;
    const proto::Value& value = model.value(id_);
    const std::vector<const Variable*> variables = model.VariablesOf(calls_);
    StageContext context = machine.context;
    context.calls = calls_;
    context.input_ids = {};
    context.inputs = {};
    context.output_ids = {id_};
    context.outputs = {{.type = {.dtype = ParseDType(value.dtype()),
                                 .dims = SampleDims(value).value_or(DimsAt(value, 1))},
                        .data = operands[0].values.fixed,
                        .gradient = static_cast<float*>(operands[0].gradient.fixed),
                        .shared = !view(0).HasBatch()}};
    context.begun = {variables.begin(), variables.end()};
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
  std::vector<int> calls_;
  int id_;
  std::unique_ptr<Stage> stage_;
};

}  // namespace

OpPointer MakeConversion(const View& from, DType from_dtype, const View& to, DType to_dtype) {
  return std::make_unique<Conversion>(from, from_dtype, to, to_dtype);
}

OpPointer MakeLibTorchCalls(std::vector<int> calls, int id, const std::vector<View>& variables,
                            const View& out) {
  return std::make_unique<LibTorchCalls>(std::move(calls), id, variables, out);
}

}  // namespace podring::strided

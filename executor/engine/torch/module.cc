#include "executor/engine/torch/module.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <malloc.h>

#include <algorithm>
#include <limits>

#include "executor/engine/torch/analyze.h"
#include "executor/engine/torch/operation.h"
#include "executor/engine/torch/parts.h"

namespace podring::libtorch {
namespace {

class TorchBackend final : public Backend {
 public:
  explicit TorchBackend(int capacity) : capacity_(capacity) {}

  Layout layout() const override { return {.lanes = 1, .blocks = capacity_}; }

  void Pack(std::span<const float> samples, const Tensor& tensor) const override {
    std::ranges::copy(samples, tensor.values);
  }

  Range Fuse(const Model& model, int first) const override {
    return {.begin = first, .end = first + std::max(1, model.node(first).program().outputs_size())};
  }

  std::unique_ptr<Stage> MakeStage(const StageContext& context) const override {
    if (context.model.node(context.first_node()).has_program()) return MakeProgramStage(context);
    return libtorch::MakeStage(context);
  }

 private:
  int capacity_;
};

class TorchTraceAnalyzer final : public TraceAnalyzer {
 public:
  TorchTraceAnalyzer() {
    at::set_num_threads(1);
    at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(0);
  }

  proto::Trace RecordScript(std::string_view file, const Shape& shape) const override {
    return libtorch::RecordScript(file, shape);
  }

  void Complete(proto::Call& call) const override { CompleteCall(call); }

  TraceAnalysis Analyze(const proto::Trace& trace, const proto::Trace::Function& function,
                        bool training) const override {
    return libtorch::Analyze(trace, function, training);
  }

  bool IsSeparable(const proto::Program& program, const VariableList& variables) const override {
    return libtorch::IsSeparable(program, variables);
  }

  bool LossMixesSamples(const TraceAnalysis& analysis,
                        const VariableList& variables) const override {
    return libtorch::LossMixesSamples(analysis, variables);
  }

 private:
  // Its warnings are about the noise that it is run on, and would spoil a message of one line.
  struct Silence final : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence_;
  c10::WarningUtils::WarningHandlerGuard guard_{&silence_};
};

}  // namespace
}  // namespace podring::libtorch

podring::Backend* PodringNewTorchBackend(int capacity) {
  // Each step frees the tensors that the next allocates. Pages that went back to the system in
  // between would have to be faulted in again.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
  return new podring::libtorch::TorchBackend(capacity);
}

podring::TraceAnalyzer* PodringNewTraceAnalyzer() {
  return new podring::libtorch::TorchTraceAnalyzer();
}

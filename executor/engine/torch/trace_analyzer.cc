// The importer's way into LibTorch.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>

#include "executor/engine/torch/analyze.h"
#include "executor/engine/torch/operation.h"
#include "executor/engine/torch_module.h"

namespace podring::libtorch {
namespace {

class TorchTraceAnalyzer final : public TraceAnalyzer {
 public:
  TorchTraceAnalyzer() {
    at::set_num_threads(1);
    at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(0);
  }

  proto::Trace RecordScript(std::string_view file, const proto::Catalog& catalog) const override {
    return libtorch::RecordScript(file, catalog);
  }

  void Complete(proto::Call& call) const override { CompleteCall(call); }

  TraceAnalysis Analyze(const proto::Trace& trace, const proto::Trace::Function& function,
                        bool training) const override {
    return libtorch::Analyze(trace, function, training);
  }

  bool IsSeparable(const proto::Function& function, const std::map<int, proto::Value>& inputs,
                   const VariableList& variables) const override {
    return libtorch::IsSeparable(function, inputs, variables);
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

podring::TraceAnalyzer* PodringNewTraceAnalyzer() {
  return new podring::libtorch::TorchTraceAnalyzer();
}

#pragma once

#include <string_view>

#include "common/shape.h"
#include "models/import/trace_analysis.h"
#include "proto/model.pb.h"

namespace podring {

// What importing needs of LibTorch. A fault in the model is thrown as a std::exception of one line.
class TraceAnalyzer {
 public:
  virtual ~TraceAnalyzer() = default;

  // Runs a TorchScript file on samples such as the data has, and notes down what it does.
  virtual proto::Trace RecordScript(std::string_view file, const proto::Catalog& catalog) const = 0;

  // Gives the call one named argument for each of its schema's.
  virtual void Complete(proto::Call& call) const = 0;

  // `function` is one of the trace's. Its calls are complete.
  virtual TraceAnalysis Analyze(const proto::Trace& trace, const proto::Trace::Function& function,
                                bool training) const = 0;

  // Whether the calls give the same outputs for a batch as for its slices. `inputs` are by id.
  virtual bool IsSeparable(const proto::Function& function,
                           const std::map<int, proto::Value>& inputs,
                           const VariableList& variables) const = 0;

  // Whether a trial on noise shows that the slices of a batch do not average to its loss. The
  // analysis is of evaluation, and from ForWholeBatch.
  virtual bool LossMixesSamples(const TraceAnalysis& analysis,
                                const VariableList& variables) const = 0;
};

}  // namespace podring

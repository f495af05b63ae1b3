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

  // Runs a TorchScript file on samples of this shape, and notes down what it does.
  virtual proto::Trace RecordScript(std::string_view file, const Shape& shape) const = 0;

  // Gives the call one named argument for each of its schema's.
  virtual void Complete(proto::Call& call) const = 0;

  // `function` is one of the trace's. Its calls are complete, and its input is float32.
  virtual TraceAnalysis Analyze(const proto::Trace& trace, const proto::Trace::Function& function,
                                bool training) const = 0;

  // Whether the program gives the same results for a batch as for its slices.
  virtual bool IsSeparable(const proto::Program& program, const VariableList& variables) const = 0;

  // Whether a trial on noise shows that the slices of a batch do not average to its loss. The
  // analysis is of evaluation, and from ForWholeBatch.
  virtual bool LossMixesSamples(const TraceAnalysis& analysis,
                                const VariableList& variables) const = 0;
};

}  // namespace podring

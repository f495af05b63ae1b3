// The methods of models/import/trace_analyzer.h that run a model on noise.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "common/shape.h"
#include "models/import/trace_analysis.h"
#include "proto/model.pb.h"

namespace podring::libtorch {

// Two fix a line, and the third shows whether a size lies on it. At 1, squeeze() changes a rank.
inline constexpr std::array<int64_t, 3> kProbeBatches = {2, 3, 5};

// From a number's values at those batch sizes.
std::optional<proto::Size> FitSize(std::span<const int64_t, kProbeBatches.size()> values);

// Reals in [0, 1), or integers that are 0 or 1.
at::Tensor Noise(const proto::Value& type, int64_t batch);

TraceAnalysis Analyze(const proto::Trace& trace, const proto::Trace::Function& function,
                      bool training);
bool IsSeparable(const proto::Function& function, const std::map<int, proto::Value>& inputs,
                 const VariableList& variables);
bool LossMixesSamples(const TraceAnalysis& analysis, const VariableList& variables);
proto::Trace RecordScript(std::string_view file, const proto::Catalog& catalog);

}  // namespace podring::libtorch

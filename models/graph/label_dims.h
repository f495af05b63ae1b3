#pragma once

#include <cstdint>
#include <vector>

#include "models/graph/program.h"
#include "proto/graph.pb.h"
#include "proto/job.pb.h"

namespace podring {

// The dims in which the loss takes one sample's label. Empty unless labels are numbers.
inline std::vector<int64_t> LabelDims(const proto::Graph& graph, const proto::LossSpec& loss) {
  if (loss.target() != proto::LossSpec::NUMBERS) return {};
  if (!graph.has_scoring()) return {graph.prediction_dims().begin(), graph.prediction_dims().end()};
  for (const proto::Node& node : graph.nodes()) {
    if (!node.program().has_target()) continue;
    return SampleDims(node.program().target()).value_or(std::vector<int64_t>());
  }
  return {};
}

}  // namespace podring

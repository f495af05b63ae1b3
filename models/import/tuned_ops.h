// Recognizes the ATen calls that have nodes of their own, and so tuned stages.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/graph.pb.h"

namespace podring {

struct TunedOp {
  // Its inputs are ids of the trace. With no operation, the call leaves its input's values as
  // they are.
  proto::Node node;

  // Whether it has weights, and so gains enough to pay for moving a batch out of LibTorch and back.
  bool heavy() const { return !node.variables().empty(); }
};

struct TunedOpContext {
  // The sample dims of the values that a stage can take or give.
  std::map<int, std::vector<int64_t>> batches;
  // The float32 variables that only one call reads.
  std::map<std::string, const proto::Variable*> exclusive;
  bool training = true;
};

// An in-place call is taken for its plain twin.
std::optional<TunedOp> MatchTunedOp(const proto::Call& call, const TunedOpContext& context);

}  // namespace podring

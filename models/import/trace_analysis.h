// What running a traced function on a few batches shows about it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proto/graph.pb.h"
#include "proto/program.pb.h"

namespace podring {

using VariableList = google::protobuf::RepeatedPtrField<proto::Variable>;

struct TraceAnalysis {
  // With sizes folded into their arguments, and results whose types are filled in.
  std::vector<proto::Call> calls;
  proto::Value input;
  std::optional<proto::Value> target;
  std::optional<int> prediction;
  std::optional<int> loss;  // One for each sample.

  // Values that share memory have the same number here.
  std::map<int, int> storage;
  // For each call, the storage that it writes to. A variable's is there too.
  std::vector<std::set<int>> writes;
  std::set<int> variable_storage;
  std::set<int> irregular;       // Values whose dims may not follow from the batch size.
  std::set<int> differentiable;  // Those that a gradient can pass through, if there is a loss.

  std::set<std::string> written_variables;
  std::set<std::string> differentiated_variables;  // Those that get a gradient in training.
};

}  // namespace podring

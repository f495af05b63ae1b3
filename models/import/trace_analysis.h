// What running a traced function on a few batches shows about it.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "models/graph/calls.h"
#include "proto/graph.pb.h"

namespace podring {

inline constexpr int kTraceVersion = 2;

struct TraceAnalysis {
  // With sizes folded into their arguments, and results whose types are filled in.
  std::vector<proto::Call> calls;
  std::vector<proto::Value> inputs;
  std::vector<proto::Value> labels;
  std::vector<proto::Value> outputs;  // Only their ids and names.
  std::optional<int> loss;            // One for each sample.

  // Values that share memory have the same number here.
  std::map<int, int> storage;
  // For each call, the storage that it writes to. A variable's is there too.
  std::vector<std::set<int>> writes;
  std::set<int> variable_storage;
  std::set<int> irregular;  // Values whose dims may not follow from the batch size.
  std::set<std::string> written_variables;
  std::set<std::string> differentiated_variables;  // Those that get a gradient in training.

  // Whether the value is an input or a label.
  bool IsGiven(int id) const {
    return std::ranges::count(inputs, id, &proto::Value::id) +
               std::ranges::count(labels, id, &proto::Value::id) >
           0;
  }
  std::set<int> output_ids() const {
    std::set<int> ids;
    for (const proto::Value& output : outputs) ids.insert(output.id());
    return ids;
  }
};

}  // namespace podring

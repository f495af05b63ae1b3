// What running a traced function on a few batches shows about it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "proto/program.pb.h"

namespace podring {

struct Study {
  // With complete arguments, sizes folded into them, and results whose types are filled in.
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
  std::set<int> irregular;  // Values whose dims do not follow from the batch size.
};

}  // namespace podring

#pragma once

#include <absl/functional/function_ref.h>

#include <span>
#include <string>
#include <vector>

namespace podring {

struct RankOrder {
  // Gives the executors of each node consecutive ranks, so that they sum among themselves first.
  // Nodes come in the order of their first executors and keep the order of their own, so the first
  // stays first. One whose node is empty, which means unknown, counts as alone on its node.
  static RankOrder Of(std::span<const int> executors,
                      absl::FunctionRef<std::string(int executor)> node_of);

  std::vector<int> executors;  // By rank.
  std::vector<int> node_sizes;
};

}  // namespace podring

#include "driver/coordination/rank_order.h"

#include <map>

namespace podring {

RankOrder RankOrder::Of(std::span<const int> executors,
                        absl::FunctionRef<std::string(int executor)> node_of) {
  std::vector<std::vector<int>> groups;
  std::map<std::string, size_t> group_of;  // By node.
  for (const int executor : executors) {
    const std::string node = node_of(executor);
    const size_t group =
        node.empty() ? groups.size() : group_of.try_emplace(node, groups.size()).first->second;
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(executor);
  }
  RankOrder order;
  for (const std::vector<int>& group : groups) {
    order.executors.insert(order.executors.end(), group.begin(), group.end());
    order.node_sizes.push_back(static_cast<int>(group.size()));
  }
  return order;
}

}  // namespace podring

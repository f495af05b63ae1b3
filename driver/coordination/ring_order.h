#pragma once

#include <absl/functional/function_ref.h>

#include <span>
#include <string>
#include <vector>

namespace podring {

// Makes the executors of each node neighbours, so that the ring enters and leaves a node once.
// Nodes come in the order of their first executors and keep the order of their own, so the first
// stays first. One whose node is empty, which means unknown, counts as alone on its node.
std::vector<int> RingOrder(std::span<const int> executors,
                           absl::FunctionRef<std::string(int executor)> node_of);

}  // namespace podring

#pragma once

#include <span>
#include <vector>

#include "common/range.h"

namespace podring {

// Which executor hosts which replicas. Each has a contiguous range of at least one.
struct Placement {
  int rank = 0;
  int executors = 1;
  int replicas = 1;
  // Each executor's first replica, and then `replicas`. Empty if they are dealt evenly.
  std::vector<int> bounds;

  // From the number of replicas that each executor hosts.
  static Placement OfShares(int rank, std::span<const int> shares) {
    std::vector<int> bounds = {0};
    for (const int share : shares) bounds.push_back(bounds.back() + share);
    return {.rank = rank,
            .executors = static_cast<int>(shares.size()),
            .replicas = bounds.back(),
            .bounds = std::move(bounds)};
  }

  Range Hosted(int64_t executor) const {
    if (bounds.empty()) return Range{.end = replicas}.Part(executor, executors);
    return {.begin = bounds[executor], .end = bounds[executor + 1]};
  }
  Range Hosted(Range ranks) const {
    return {.begin = Hosted(ranks.begin).begin, .end = Hosted(ranks.end - 1).end};
  }
  Range hosted() const { return Hosted(rank); }
};

}  // namespace podring

#pragma once

#include <absl/time/time.h>

#include <functional>
#include <span>
#include <vector>

#include "common/range.h"
#include "executor/collective/link.h"

namespace podring {

// Who is where in a ring. Each executor hosts a contiguous range of at least one replica.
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

  Range Hosted(int executor) const {
    if (bounds.empty()) return Range{.end = replicas}.Part(executor, executors);
    return {.begin = bounds[executor], .end = bounds[executor + 1]};
  }
  Range hosted() const { return Hosted(rank); }
};

inline constexpr absl::Duration kPollPeriod = absl::Milliseconds(5);

// One executor's view of one membership.
struct Ring {
  Placement placement;
  Link* link = nullptr;  // It may be null in a ring of one.
  // Whether the membership is over, which makes work and waits end as CANCELLED.
  std::function<bool()> dissolved = [] { return false; };
  // How often a wait asks that.
  absl::Duration poll_period = kPollPeriod;
  // A wait in which nothing moves for this long is UNAVAILABLE. It is counted in polls, so that a
  // job which was suspended as a whole does not run into it.
  absl::Duration patience = absl::Minutes(1);

  absl::Status CheckIntact() const {
    return dissolved() ? absl::CancelledError("the ring was dissolved") : absl::OkStatus();
  }
};

}  // namespace podring

#pragma once

#include <absl/time/time.h>

#include <functional>
#include <memory>

#include "executor/collective/links.h"
#include "executor/collective/placement.h"
#include "executor/collective/topology.h"

namespace podring {

inline constexpr absl::Duration kPollPeriod = absl::Milliseconds(5);

// One executor's view of those that it trains with. It is cheap to copy.
struct ProcessGroup {
  Placement placement;
  Links* links = nullptr;  // It may be null in a group of one.
  std::shared_ptr<const Topology> topology =
      std::make_shared<Topology>(placement.rank, placement.executors);
  // Whether the membership is over, which makes work and waits end as CANCELLED.
  std::function<bool()> dissolved = [] { return false; };
  // How often a wait asks that.
  absl::Duration poll_period = kPollPeriod;
  // A wait in which nothing moves for this long is UNAVAILABLE. It is counted in polls, so that a
  // job which was suspended as a whole does not run into it.
  absl::Duration patience = absl::Minutes(1);

  absl::Status CheckIntact() const {
    return dissolved() ? absl::CancelledError("the group was dissolved") : absl::OkStatus();
  }
};

}  // namespace podring

#pragma once

#include <absl/synchronization/mutex.h>
#include <absl/time/time.h>

#include <deque>
#include <optional>
#include <utility>

#include "driver/coordination/event.h"

namespace podring {

// Carries events from the server's and the cluster's threads to the coordinator's.
class EventQueue {
 public:
  void Push(Event event) {
    const absl::MutexLock lock(mutex_);
    events_.push_back(std::move(event));
  }

  // Waits for the next event. Empty if the time runs out first.
  std::optional<Event> Pop(absl::Duration timeout) {
    const auto any = [this] { return !events_.empty(); };
    const absl::MutexLock lock(mutex_);
    if (!mutex_.AwaitWithTimeout(absl::Condition(&any), timeout)) return std::nullopt;
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

 private:
  absl::Mutex mutex_;
  std::deque<Event> events_;
};

}  // namespace podring

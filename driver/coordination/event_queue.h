#pragma once

#include <absl/time/time.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "driver/coordination/event.h"

namespace podring {

// Carries events from the server's and the cluster's threads to the coordinator's.
class EventQueue {
 public:
  void Push(Event event) {
    const std::scoped_lock lock(mutex_);
    events_.push_back(std::move(event));
    pushed_.notify_one();
  }

  // Waits for the next event. Empty if the time runs out first, or an hour passes.
  std::optional<Event> Pop(absl::Duration timeout) {
    const auto limit = absl::ToChronoNanoseconds(std::clamp(timeout, {}, absl::Hours(1)));
    std::unique_lock lock(mutex_);
    if (!pushed_.wait_for(lock, limit, [this] { return !events_.empty(); })) return std::nullopt;
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

 private:
  std::mutex mutex_;
  std::condition_variable pushed_;
  std::deque<Event> events_;
};

}  // namespace podring

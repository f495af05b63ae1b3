#pragma once

#include <absl/status/status.h>
#include <absl/synchronization/mutex.h>
#include <absl/time/time.h>

#include <deque>
#include <optional>
#include <stop_token>
#include <utility>
#include <variant>

#include "proto/control.pb.h"

namespace podring {

// Something that an executor said, or that happened to it.
struct Event {
  struct Disconnected {};
  struct Exited {
    absl::Status cause;
  };

  int executor = 0;
  std::variant<proto::Report, Disconnected, Exited> what;
};

// Carries events from the server's and the cluster's threads to the coordinator's.
class EventQueue {
 public:
  void Push(Event event) {
    const absl::MutexLock lock(mutex_);
    events_.push_back(std::move(event));
  }

  // Waits for the next event. Empty if the deadline or a stop request comes first.
  std::optional<Event> Pop(absl::Time deadline, const std::stop_token& stop) {
    // Releasing the mutex makes it look at the condition again.
    const std::stop_callback wake(stop, [this] { const absl::MutexLock lock(mutex_); });
    const auto ready = [&] { return !events_.empty() || stop.stop_requested(); };
    const absl::MutexLock lock(mutex_);
    mutex_.AwaitWithDeadline(absl::Condition(&ready), deadline);
    if (events_.empty()) return std::nullopt;
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

 private:
  absl::Mutex mutex_;
  std::deque<Event> events_;
};

}  // namespace podring

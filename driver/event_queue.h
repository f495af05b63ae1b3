#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <variant>

#include "proto/control.pb.h"

namespace podring {

// Something that an executor said, or that happened to it.
struct Event {
  struct Disconnected {};
  struct Exited {
    std::string how;
  };

  int executor = 0;
  std::variant<proto::Report, Disconnected, Exited> what;
};

// Carries events from the server's and the cluster's threads to the coordinator's.
class EventQueue {
 public:
  using Clock = std::chrono::steady_clock;

  void Push(Event event) {
    const std::scoped_lock lock(mutex_);
    events_.push_back(std::move(event));
    changed_.notify_one();
  }

  // Waits for the next event. Empty if the deadline or a stop request comes first.
  std::optional<Event> Pop(Clock::time_point deadline, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_until(lock, stop, deadline, [&] { return !events_.empty(); })) {
      return std::nullopt;
    }
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Event> events_;
};

}  // namespace podring

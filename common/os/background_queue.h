#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

namespace podring {

// Runs slow calls in order on a thread of its own. Destruction stops the one in hand through its
// token, and drops the rest.
class BackgroundQueue {
 public:
  using Task = std::function<void(const std::stop_token&)>;

  void Add(Task task) {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(task));
    added_.notify_one();
  }

 private:
  void Run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (added_.wait(lock, stop, [&] { return !waiting_.empty(); }) && !stop.stop_requested()) {
      const Task next = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      next(stop);
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<Task> waiting_;
  std::jthread thread_{[this](const std::stop_token& stop) { Run(stop); }};
};

}  // namespace podring

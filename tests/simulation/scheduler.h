#pragma once

#include <absl/time/time.h>
#include <ucontext.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <queue>
#include <vector>

namespace podring::simulation {

// Runs blocking code as tasks that take turns on one thread, by a clock that jumps from one event
// to the next. Nothing but the order of the calls decides what happens.
class Scheduler {
 public:
  class Task {
    friend class Scheduler;

    std::function<void()> body_;
    std::unique_ptr<char[]> stack_;  // Null once it has ended.
    ucontext_t context_{};
    [[maybe_unused]] void* sanitizer_fiber_ = nullptr;
    uint64_t wait_ = 0;  // Tells the present wait from earlier ones.
    bool ended_ = false;
  };

  absl::Time now() const { return now_; }

  Task& Spawn(std::function<void()> body);
  void At(absl::Time time, std::function<void()> action);
  void After(absl::Duration delay, std::function<void()> action) {
    At(now_ + delay, std::move(action));
  }

  // In a task: until the deadline, or a Wake that comes first.
  void Wait(absl::Time deadline);
  void Wake(Task& task, absl::Time time);

  // Returns whether all tasks have ended by `limit`. It may be called again.
  bool Run(absl::Time limit);

 private:
  struct Entry {
    absl::Time time;
    uint64_t order = 0;
    Task* task = nullptr;
    uint64_t wait = 0;  // 0 to end any wait of the task's.
    std::function<void()> action;

    bool operator<(const Entry& other) const {
      return time != other.time ? time > other.time : order > other.order;
    }
  };

  static void Enter();
  void Resume(Task& task);
  void Suspend();

  absl::Time now_ = absl::UnixEpoch();
  uint64_t last_order_ = 0;
  std::priority_queue<Entry> agenda_;
  std::deque<Task> tasks_;
  int unfinished_ = 0;
  Task* running_ = nullptr;
  ucontext_t own_context_{};
  [[maybe_unused]] void* own_fiber_ = nullptr;
  [[maybe_unused]] const void* own_stack_ = nullptr;
  [[maybe_unused]] size_t own_stack_bytes_ = 0;
};

}  // namespace podring::simulation

#include "tests/simulation/scheduler.h"

#include <algorithm>
#include <utility>

#ifdef PODRING_ADDRESS_SANITIZER
#include <sanitizer/common_interface_defs.h>
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace podring::simulation {
namespace {

constexpr size_t kStackBytes = 120 << 10;

// makecontext can pass no pointer.
Scheduler* entering = nullptr;

}  // namespace

Scheduler::Task& Scheduler::Spawn(std::function<void()> body) {
  Task& task = tasks_.emplace_back();
  task.body_ = std::move(body);
  task.stack_ = std::make_unique_for_overwrite<char[]>(kStackBytes);
  getcontext(&task.context_);
  task.context_.uc_stack = {.ss_sp = task.stack_.get(), .ss_size = kStackBytes};
  makecontext(&task.context_, Enter, 0);
#ifdef __SANITIZE_THREAD__
  task.sanitizer_fiber_ = __tsan_create_fiber(0);
#endif
  ++unfinished_;
  Wake(task, now_);
  return task;
}

void Scheduler::At(absl::Time time, std::function<void()> action) {
  agenda_.push({.time = time, .order = ++last_order_, .action = std::move(action)});
}

void Scheduler::Wait(absl::Time deadline) {
  running_->wait_ = ++last_order_;
  if (deadline != absl::InfiniteFuture()) {
    agenda_.push({.time = deadline, .order = last_order_, .task = running_, .wait = last_order_});
  }
  Suspend();
}

void Scheduler::Wake(Task& task, absl::Time time) {
  if (time == absl::InfiniteFuture()) return;
  agenda_.push({.time = time, .order = ++last_order_, .task = &task});
}

bool Scheduler::Run(absl::Time limit) {
  while (unfinished_ > 0 && !agenda_.empty() && agenda_.top().time <= limit) {
    const Entry next = agenda_.top();
    agenda_.pop();
    now_ = std::max(now_, next.time);
    if (next.task == nullptr) {
      next.action();
    } else if (!next.task->ended_ && (next.wait == 0 || next.wait == next.task->wait_)) {
      Resume(*next.task);
    }
  }
  return unfinished_ == 0;
}

void Scheduler::Enter() {
  Scheduler& self = *entering;
#ifdef PODRING_ADDRESS_SANITIZER
  __sanitizer_finish_switch_fiber(nullptr, &self.own_stack_, &self.own_stack_bytes_);
#endif
  self.running_->body_();
  self.running_->ended_ = true;
  self.Suspend();
}

void Scheduler::Resume(Task& task) {
  entering = this;
  running_ = &task;
#ifdef PODRING_ADDRESS_SANITIZER
  void* saved = nullptr;
  __sanitizer_start_switch_fiber(&saved, task.stack_.get(), kStackBytes);
#endif
#ifdef __SANITIZE_THREAD__
  own_fiber_ = __tsan_get_current_fiber();
  __tsan_switch_to_fiber(task.sanitizer_fiber_, 0);
#endif
  swapcontext(&own_context_, &task.context_);
#ifdef PODRING_ADDRESS_SANITIZER
  __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
#endif
  if (!task.ended_) return;
#ifdef __SANITIZE_THREAD__
  __tsan_destroy_fiber(task.sanitizer_fiber_);
#endif
  task.stack_.reset();
  --unfinished_;
}

void Scheduler::Suspend() {
#ifdef PODRING_ADDRESS_SANITIZER
  void* saved = nullptr;
  __sanitizer_start_switch_fiber(running_->ended_ ? nullptr : &saved, own_stack_, own_stack_bytes_);
#endif
#ifdef __SANITIZE_THREAD__
  __tsan_switch_to_fiber(own_fiber_, 0);
#endif
  swapcontext(&running_->context_, &own_context_);
#ifdef PODRING_ADDRESS_SANITIZER
  __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
#endif
}

}  // namespace podring::simulation

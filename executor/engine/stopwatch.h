#pragma once

#include <absl/time/clock.h>

#include <chrono>
#include <cstdint>
#include <utility>
#include <vector>

namespace podring {

// Times the parts of a step, for `podring explain` and for traces. It does nothing until started.
class Stopwatch {
 public:
  enum class Phase : uint8_t { kBatch, kForward, kLoss, kBackward, kExchange, kUpdate };

  struct Stretch {
    Phase phase;
    int step;  // Of the plan, or -1.
    double seconds;
  };

  // Forgets the earlier laps.
  void Start() {
    running_ = true;
    laps_.clear();
    started_ = absl::Now();
    last_ = Clock::now();
  }
  void Stop() { running_ = false; }

  // Ends the stretch that began with the last lap.
  void Lap(Phase phase, int step = -1) {
    if (!running_) return;
    const Clock::time_point before = std::exchange(last_, Clock::now());
    laps_.push_back({.phase = phase,
                     .step = step,
                     .seconds = std::chrono::duration<double>(last_ - before).count()});
  }

  absl::Time started() const { return started_; }
  const std::vector<Stretch>& laps() const { return laps_; }

 private:
  using Clock = std::chrono::steady_clock;

  bool running_ = false;
  absl::Time started_;
  Clock::time_point last_;
  std::vector<Stretch> laps_;
};

}  // namespace podring

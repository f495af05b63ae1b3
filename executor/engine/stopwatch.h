#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <utility>

namespace podring {

// Divides time among the parts of a step, for `podring explain`. It does nothing until started.
class Stopwatch {
 public:
  enum class Phase : uint8_t { kBatch, kForward, kLoss, kBackward, kUpdate };
  using Part = std::pair<Phase, int64_t>;  // With the first node of its stage, if it has one.

  // Forgets the earlier laps.
  void Start() {
    running_ = true;
    for (auto& [part, seconds] : seconds_) seconds = 0;
    last_ = Clock::now();
  }

  // Adds the time since the last lap to a part's.
  void Lap(Phase phase, int64_t node = 0) {
    if (!running_) return;
    const Clock::time_point now = Clock::now();
    seconds_[{phase, node}] += std::chrono::duration<double>(now - last_).count();
    last_ = now;
  }

  const std::map<Part, double>& seconds() const { return seconds_; }

 private:
  using Clock = std::chrono::steady_clock;

  bool running_ = false;
  Clock::time_point last_;
  std::map<Part, double> seconds_;
};

}  // namespace podring

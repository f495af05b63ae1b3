#pragma once

#include <sched.h>

#include <chrono>

namespace podring {

// Polls `done` for a short while, and returns whether it came true. Waking a sleeping core costs
// about as much as a small layer, so a thread that has a core to itself tries this before it
// sleeps.
template <typename Predicate>
bool SpinUntil(const Predicate& done) {
  constexpr auto kPatience = std::chrono::microseconds(500);
  constexpr int kPollsPerYield = 16;

  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (std::chrono::steady_clock::now() < deadline) {
    for (int i = 0; i < kPollsPerYield; ++i) {
      if (done()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
    sched_yield();  // In case the thread that we wait for landed on this core after all.
  }
  return false;
}

}  // namespace podring

#pragma once

#include <absl/time/time.h>

#include <chrono>

namespace podring {

// For deadlines and durations, which must not jump when the system's clock is set.
inline absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace podring

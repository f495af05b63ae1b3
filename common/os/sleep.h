#pragma once

#include <absl/time/time.h>

#include <condition_variable>
#include <mutex>
#include <stop_token>

namespace podring {

// False if a stop cut it short.
inline bool Sleep(absl::Duration duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, absl::ToChronoMilliseconds(duration),
                                         [] { return false; });
  return !stop.stop_requested();
}

}  // namespace podring

// How podring-executor ends, beside 0 when its driver dismisses it and 1 for other failures.
#pragma once

namespace podring {

inline constexpr int kExecutorBadUsage = 2;
inline constexpr int kTerminated = 143;  // By SIGTERM, as a shell would report it.

// These are for an executor in a pod.
inline constexpr int kDriverUnreachable = 3;  // Its first connection never came about.
inline constexpr int kDriverLost = 4;         // The driver vanished, or was cut off.

}  // namespace podring

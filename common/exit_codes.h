// How podring-executor ends, beside 0 at its job's end and 1 for other failures.
#pragma once

namespace podring {

inline constexpr int kExecutorBadUsage = 2;
// By SIGTERM, as a shell would report it. Also for a pod that leaves before its job ends.
inline constexpr int kTerminated = 143;

// These are for an executor in a pod.
inline constexpr int kDriverUnreachable = 3;  // Its first connection never came about.
inline constexpr int kDriverLost = 4;         // The driver vanished, or was cut off.

}  // namespace podring

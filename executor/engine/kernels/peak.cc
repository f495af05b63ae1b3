#include "executor/engine/kernels/peak.h"

#include <algorithm>
#include <chrono>

#include "executor/engine/kernels/dispatch.h"

namespace podring {

// The best of many short bursts, as an interruption can only slow one down.
double PeakFlops(proto::Isa isa) {
  using Clock = std::chrono::steady_clock;
  constexpr int64_t kRoundsInBurst = 200'000;
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(20);
  double best = 0;
  do {
    const Clock::time_point start = Clock::now();
    const auto operations = static_cast<double>(WidestKernels(isa).exercise(kRoundsInBurst));
    best = std::max(best, operations / std::chrono::duration<double>(Clock::now() - start).count());
  } while (Clock::now() < end);
  return best;
}

}  // namespace podring

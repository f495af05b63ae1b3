#include "driver/bench/results.h"

#include <algorithm>
#include <numeric>

namespace podring::bench {

Spread Spread::Of(std::vector<double> rounds) {
  std::ranges::sort(rounds);
  return {.median = std::midpoint(rounds[(rounds.size() - 1) / 2], rounds[rounds.size() / 2]),
          .min = rounds.front(),
          .max = rounds.back()};
}

Spread Spread::Times(double factor) const {
  return {.median = median * factor, .min = min * factor, .max = max * factor};
}

double Throughput::whole_step_seconds() const {
  return std::reduce(step_seconds.begin(), step_seconds.end());
}

Phase Throughput::bound() const {
  return static_cast<Phase>(std::ranges::max_element(step_seconds) - step_seconds.begin());
}

double Results::PeakOf(const Throughput& run) const {
  return peak_flops->median * run.executors * setting.threads;
}

std::optional<double> Results::SpeedUp(const Throughput& run) const {
  for (const Throughput& alone : training) {
    if (alone.executors == 1 && alone.model == run.model && alone.batch_size == run.batch_size) {
      return run.samples_per_second.median / alone.samples_per_second.median;
    }
  }
  return std::nullopt;
}

}  // namespace podring::bench

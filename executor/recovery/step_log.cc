#include "executor/recovery/step_log.h"

#include <algorithm>

namespace podring {

void StepLog::Add(const Trainer::Outcome& outcome) {
  data_seconds_ += outcome.data_seconds;
  compute_seconds_ += outcome.compute_seconds;
  ring_seconds_ += outcome.ring_seconds;
  latest_ring_seconds_[steps_++ % kKeptSteps] = static_cast<float>(outcome.ring_seconds);
}

proto::StepTimes StepLog::Merge(std::span<const StepLog> logs) {
  proto::StepTimes times;
  const int64_t steps = logs.front().steps_;
  if (steps == 0) return times;
  double group = 0;
  for (const StepLog& log : logs) {
    times.set_data(times.data() + log.data_seconds_ / logs.size());
    times.set_compute(times.compute() + log.compute_seconds_ / logs.size());
    group += log.ring_seconds_ / logs.size();
  }
  const int64_t kept = std::min(steps, kKeptSteps);
  double least = 0;
  for (int64_t slot = 0; slot < kept; ++slot) {
    const auto seconds = [slot](const StepLog& log) { return log.latest_ring_seconds_[slot]; };
    least += seconds(*std::ranges::min_element(logs, {}, seconds));
  }
  times.set_steps(steps);
  times.set_communication(logs.size() == 1 ? group : std::min(group, least * steps / kept));
  times.set_waiting(group - times.communication());
  return times;
}

}  // namespace podring

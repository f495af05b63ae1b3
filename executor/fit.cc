#include "executor/fit.h"

#include <absl/crc/crc32c.h>
#include <absl/status/status_macros.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <chrono>
#include <cmath>

namespace podring {

absl::StatusOr<proto::Fitted> Fit(Trainer& trainer, int rank,
                                  absl::FunctionRef<void(const proto::Progress&)> report) {
  constexpr double kReportSeconds = 0.1;

  const Schedule& schedule = trainer.schedule();
  proto::Fitted fitted;
  fitted.set_started_unix_micros(absl::ToUnixMicros(absl::Now()));
  const auto start = std::chrono::steady_clock::now();
  proto::Progress progress;
  double next_report = 0;
  for (int64_t step = 0; step < schedule.steps(); ++step) {
    ABSL_ASSIGN_OR_RETURN(const float loss, trainer.Step(step));
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    fitted.set_steps(step + 1);
    fitted.set_seconds(elapsed.count());
    if (rank != 0) continue;

    progress.set_samples(progress.samples() + schedule.Batch(step).size());
    progress.set_loss_sum(progress.loss_sum() + loss);
    if (elapsed.count() >= next_report || schedule.EndsEpoch(step) ||
        step + 1 == schedule.steps()) {
      progress.set_step(step + 1);
      progress.set_epoch(static_cast<int32_t>(schedule.epoch(step) + 1));
      progress.set_epoch_ended(schedule.EndsEpoch(step));
      progress.set_seconds(elapsed.count());
      report(progress);
      progress.Clear();
      next_report = elapsed.count() + kReportSeconds;
    }
  }

  const std::span<const float> state = trainer.state();
  // No later loss is left to show that the last update overflowed.
  if (!std::ranges::all_of(state, [](float value) { return std::isfinite(value); })) {
    return absl::AbortedError(absl::StrCat("the weights became NaN or infinite by step ",
                                           fitted.steps(), "; try a lower --lr"));
  }
  const std::string_view bytes(reinterpret_cast<const char*>(state.data()), state.size_bytes());
  fitted.set_samples(trainer.gathered_samples());
  fitted.set_state_crc32c(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
  if (rank == 0) fitted.set_state(bytes);
  return fitted;
}

}  // namespace podring

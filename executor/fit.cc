#include "executor/fit.h"

#include <absl/crc/crc32c.h>
#include <absl/status/status_macros.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "executor/trainer.h"
#include "executor/validator.h"

namespace podring {
namespace {

// Fills in the steps and their times. `validator` may be null.
absl::StatusOr<proto::Fitted> RunSteps(Trainer& trainer, Validator* validator, bool keep_best,
                                       absl::FunctionRef<void(const proto::Progress&)> report) {
  using Clock = std::chrono::steady_clock;
  constexpr double kReportSeconds = 0.1;

  const Schedule& schedule = trainer.schedule();
  proto::Fitted fitted;
  fitted.set_started_unix_micros(absl::ToUnixMicros(absl::Now()));
  Clock::time_point start = Clock::now();
  proto::Progress progress;
  double next_report = 0;
  for (int64_t step = 0; step < schedule.steps(); ++step) {
    ABSL_ASSIGN_OR_RETURN(const float loss, trainer.Step(step));
    const Clock::time_point committed = Clock::now();
    fitted.set_steps(step + 1);
    fitted.set_seconds(std::chrono::duration<double>(committed - start).count());
    progress.set_samples(progress.samples() + schedule.Batch(step).size());
    progress.set_loss_sum(progress.loss_sum() + loss);

    const bool last = step + 1 == schedule.steps();
    // An epoch that is cut short may have ended in the best state too.
    if (validator != nullptr && (schedule.EndsEpoch(step) || (last && keep_best))) {
      ABSL_ASSIGN_OR_RETURN(*progress.mutable_validation(), validator->Run(step + 1));
      start += Clock::now() - committed;
    }
    if (fitted.seconds() >= next_report || schedule.EndsEpoch(step) || last) {
      progress.set_step(step + 1);
      progress.set_epoch(static_cast<int32_t>(schedule.epoch(step) + 1));
      progress.set_epoch_ended(schedule.EndsEpoch(step));
      progress.set_seconds(fitted.seconds());
      report(progress);
      progress.Clear();
      next_report = fitted.seconds() + kReportSeconds;
    }
    if (validator != nullptr && validator->out_of_patience()) break;
  }
  return fitted;
}

// Constants and buffers may be infinite by design, as a mask is.
bool ParametersAreFinite(const Model& model, std::span<const float> state) {
  return std::ranges::all_of(model.variables(), [&](const Variable& variable) {
    return !variable.trained() ||
           std::ranges::all_of(state.subspan(variable.range.begin, variable.range.size()),
                               [](float value) { return std::isfinite(value); });
  });
}

}  // namespace

absl::StatusOr<proto::Fitted> Fit(const proto::Fit& command, const LoadedData& data,
                                  const Resources& resources, Placement placement, Link* link,
                                  absl::FunctionRef<void(const proto::Progress&)> report) {
  const proto::Selection& selection = command.training().selection();
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Workspace> workspace,
                        Workspace::Create(command.graph(), command.training(), data, resources));
  std::unique_ptr<Validator> validator;
  if (data.validation->size() > 0) {
    ABSL_ASSIGN_OR_RETURN(validator, Validator::Create(*workspace, placement, link));
  } else if (selection.keep_best() || selection.patience() > 0) {
    return absl::InvalidArgumentError(
        "--keep-best and --patience need --validation-split or --validation-data; add one");
  }
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Trainer> trainer,
                        Trainer::Create(*workspace, placement, link));
  ABSL_RETURN_IF_ERROR(workspace->Load(command.state()));

  const auto report_once = [&](const proto::Progress& progress) {
    if (placement.rank == 0) report(progress);
  };
  ABSL_ASSIGN_OR_RETURN(proto::Fitted fitted,
                        RunSteps(*trainer, validator.get(), selection.keep_best(), report_once));
  const std::optional<int64_t> kept = validator ? validator->RestoreBest() : std::nullopt;
  fitted.set_state_steps(kept.value_or(fitted.steps()));

  const std::span<const float> state = workspace->state();
  // No later loss is left to show that the last update overflowed.
  if (!ParametersAreFinite(workspace->model(), state)) {
    return absl::AbortedError(absl::StrCat("the weights became NaN or infinite by step ",
                                           fitted.state_steps(), "; try a lower --lr"));
  }
  const std::string_view bytes(reinterpret_cast<const char*>(state.data()), state.size_bytes());
  fitted.set_samples(trainer->gathered_samples());
  fitted.set_state_crc32c(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
  if (placement.rank == 0) fitted.set_state(bytes);
  *fitted.mutable_normalization() = workspace->training().normalization();
  return fitted;
}

}  // namespace podring

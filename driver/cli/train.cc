#include "driver/cli/train.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "data/storage/uri.h"
#include "driver/cli/progress_display.h"
#include "driver/session.h"

namespace podring {
namespace {

void LogStart(const ContextOptions& context, const TrainCommand& command) {
  spdlog::info("training {} on {} with {} of {}", command.fit.model, command.fit.data,
               Count(context.num_executors, "executor"), Count(context.executor_cores, "core"));
  if (command.save.output.empty()) spdlog::warn("there is no --output, so nothing will be saved");
}

void LogFit(const FitSummary& fit, const SelectionOptions& selection, int executor_cores) {
  spdlog::info("trained on {} in {:.2f} s", Count(fit.samples, "sample"), fit.seconds);
  if (fit.stopped_early) {
    spdlog::info("stopped early, after {} without a better score",
                 Count(*selection.patience, "epoch"));
  }
  if (selection.keep_best && fit.validation.samples > 0) {
    spdlog::info("kept the weights of epoch {}, with validation {}", fit.kept_epoch,
                 ScoresText(fit.validation.accuracy, fit.validation.loss));
  }
  if (fit.threads < executor_cores) {
    spdlog::warn("--executor-cores is {}, but the CPUs available allowed only {}", executor_cores,
                 Count(fit.threads, "thread"));
  }
}

void LogEvaluation(const Evaluation& test) {
  if (test.samples == 0) {
    spdlog::warn("the dataset has no test split, so the model was not evaluated");
  } else {
    spdlog::info("test {}  on {}", ScoresText(test.accuracy, test.loss),
                 Count(test.samples, "sample"));
  }
}

}  // namespace

ExitCode Train(Launcher launcher, TrainCommand command) {
  Session session(std::move(launcher));
  const ContextOptions& options = session.launcher().options().context;
  const bool saving = !command.save.output.empty();
  // The output is checked before the slow tracing, unless it takes pods to do so.
  const std::string& checkpoints = command.fit.checkpoints.dir;
  const bool on_executors = session.launcher().ExecutorsSee(command.save.output) ||
                            session.launcher().ExecutorsSee(checkpoints);
  if (saving && !on_executors) {
    const absl::Status usable = session.ClaimOutput(command.save, checkpoints);
    if (!usable.ok()) return RefuseOrFail(usable);
  }
  // Nothing is logged until the first step, so that a refusal is the only line.
  ProgressDisplay display;
  bool begun = false;
  command.fit.on_progress = [&](const Progress& progress) {
    if (!std::exchange(begun, true)) LogStart(options, command);
    display.Show(progress);
  };
  absl::StatusOr<FitRequest> request = MakeFitRequest(session.launcher(), command.fit);
  if (!request.ok()) return RefuseOrFail(request.status());
  if (saving) request->output = storage::Absolute(command.save.output);
  if (saving && on_executors) {
    const absl::Status usable = session.ClaimOutput(command.save, checkpoints);
    if (!usable.ok()) return RefuseOrFail(usable);
  }

  const absl::StatusOr<FitRecord> record = session.Run(RunFit, *request);
  display.Clear();
  if (!record.ok()) return RefuseOrFail(record.status());
  LogFit(record->summary, command.fit.selection, options.executor_cores);

  const absl::StatusOr<Evaluation> evaluation = session.Evaluate(record->result, {});
  if (!evaluation.ok()) return Fail(evaluation.status());
  LogEvaluation(*evaluation);
  if (!saving) return kSucceeded;

  command.save.evaluation = *evaluation;
  if (const absl::Status saved = session.Save(*record, command.save); !saved.ok()) {
    session.EndExecutors();  // So that their last lines come before the cause.
    return Fail(saved);
  }
  spdlog::info("saved to {}", command.save.output);
  return kSucceeded;
}

}  // namespace podring

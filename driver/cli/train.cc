#include "driver/cli/train.h"

#include <absl/status/status_macros.h>
#include <spdlog/spdlog.h>

#include <memory>
#include <optional>
#include <utility>

#include "common/counted.h"
#include "data/storage/uri.h"
#include "driver/cli/progress_display.h"
#include "driver/session.h"
#include "driver/watch/tensorboard.h"

namespace podring {
namespace {

void LogStart(const ContextOptions& context, const TrainCommand& command,
              const watch::Server* server) {
  spdlog::info("training {} on {} with {} of {}", command.fit.model, command.fit.data,
               Counted(context.num_executors, "executor"), Counted(context.executor_cores, "core"));
  if (server != nullptr) spdlog::info("the job's page is at {}", server->url());
  if (command.save.output.empty()) spdlog::warn("there is no --output, so nothing will be saved");
}

void LogFit(const FitSummary& fit, const SelectionOptions& selection, int executor_cores) {
  spdlog::info("trained on {} in {:.2f} s", Counted(fit.samples, "sample"), fit.seconds);
  if (fit.stopped_early) {
    spdlog::info("stopped early, after {} without a better score",
                 Counted(*selection.patience, "epoch"));
  }
  if (selection.keep_best && fit.validation.samples > 0) {
    spdlog::info("kept the weights of epoch {}, with validation {}", fit.kept_epoch,
                 ScoresText(fit.validation.accuracy, fit.validation.loss));
  }
  if (fit.threads < executor_cores) {
    spdlog::warn("--executor-cores is {}, but the CPUs available allowed only {}", executor_cores,
                 Counted(fit.threads, "thread"));
  }
}

void LogEvaluation(const Evaluation& test) {
  if (test.samples == 0) {
    spdlog::warn("the dataset has no test split, so the model was not evaluated");
  } else {
    spdlog::info("test {}  on {}", ScoresText(test.accuracy, test.loss),
                 Counted(test.samples, "sample"));
  }
}

// Those who follow the job while it runs.
struct Audience {
  absl::Status Gather(const WatchOptions& options) {
    if (!options.tensorboard.empty()) {
      ABSL_RETURN_IF_ERROR(watch::EventFile::Check(options.tensorboard));
      events.emplace(options.tensorboard);
    }
    if (!options.no_server) {
      ABSL_ASSIGN_OR_RETURN(server, watch::Server::Start(options.server, *journal));
    }
    return absl::OkStatus();
  }

  void ShowEnd(const Evaluation& test) {
    journal->OnEvaluated(test);
    if (events) events->Add(test);
    if (server != nullptr) server->AwaitLastPoll();
  }

  std::shared_ptr<watch::Journal> journal;
  std::unique_ptr<watch::Server> server;
  std::optional<watch::EventFile> events;
};

}  // namespace

ExitCode Train(Launcher launcher, TrainCommand command) {
  Session session(std::move(launcher));
  const ContextOptions& options = session.launcher().options().context;
  const bool saving = !command.save.output.empty();
  Audience audience = {.journal = std::make_shared<watch::Journal>(options.name, command.fit.model,
                                                                   command.fit.data)};
  if (const absl::Status ready = audience.Gather(command.watch); !ready.ok()) {
    return RefuseOrFail(ready);
  }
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
    if (!std::exchange(begun, true)) LogStart(options, command, audience.server.get());
    if (audience.events) audience.events->Add(progress);
    display.Show(progress);
  };
  absl::StatusOr<FitRequest> request = MakeFitRequest(session.launcher(), command.fit);
  if (!request.ok()) return RefuseOrFail(request.status());
  request->journal = audience.journal;
  request->traced_steps = command.watch.traced_steps;
  if (saving) request->output = storage::Absolute(command.save.output);
  if (saving && on_executors) {
    const absl::Status usable = session.ClaimOutput(command.save, checkpoints);
    if (!usable.ok()) return RefuseOrFail(usable);
  }

  const absl::StatusOr<FitRecord> record = session.Run(RunFit, *request);
  display.Clear();
  if (!record.ok()) return RefuseOrFail(record.status());
  LogFit(record->summary, command.fit.selection, options.executor_cores);
  if (!command.watch.traced_steps.empty() && record->traces.empty()) {
    spdlog::warn("this run took none of --trace-steps, so there is no trace");
  }

  const absl::StatusOr<Evaluation> evaluation = session.Evaluate(record->result, {});
  if (!evaluation.ok()) return Fail(evaluation.status());
  LogEvaluation(*evaluation);
  if (saving) {
    command.save.evaluation = *evaluation;
    if (const absl::Status saved = session.Save(*record, command.save); !saved.ok()) {
      session.EndExecutors();  // So that their last lines come before the cause.
      return Fail(saved);
    }
    spdlog::info("saved to {}", command.save.output);
  }
  audience.ShowEnd(*evaluation);
  return kSucceeded;
}

}  // namespace podring

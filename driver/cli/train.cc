#include "driver/cli/train.h"

#include <spdlog/spdlog.h>

#include <optional>
#include <string>
#include <string_view>

#include "driver/cli/progress_display.h"

namespace podring {
namespace {

std::string Count(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void LogStart(const ContextOptions& context, const TrainCommand& command) {
  spdlog::info("training {} on {} with {} of {}", command.fit.model, command.fit.data,
               Count(context.num_executors, "executor"), Count(context.executor_cores, "core"));
  if (command.save.output.empty()) spdlog::warn("there is no --output, so nothing will be saved");
}

void LogFit(const FitSummary& fit, int executor_cores) {
  spdlog::info("trained on {} in {:.2f} s", Count(fit.samples, "sample"), fit.seconds);
  if (fit.threads < executor_cores) {
    spdlog::warn("--executor-cores is {}, but the CPUs available allowed only {}", executor_cores,
                 Count(fit.threads, "thread"));
  }
}

void LogEvaluation(const Evaluation& test) {
  if (test.samples == 0) {
    spdlog::warn("the dataset has no test split, so the model was not evaluated");
  } else {
    spdlog::info("test accuracy {:.2f}%  loss {:.4f}  on {}", 100 * test.accuracy, test.loss,
                 Count(test.samples, "sample"));
  }
}

}  // namespace

ExitCode Train(Launcher launcher, TrainCommand command) {
  const ContextOptions options = launcher.options().context;
  std::optional<Context> context = std::move(launcher).IntoContext();
  // Ending the executors first puts their last lines before the cause.
  const auto conclude = [&](ExitCode (*report)(const absl::Status&), const absl::Status& error) {
    context.reset();
    return report(error);
  };
  const bool saving = !command.save.output.empty();
  if (saving) {
    const absl::Status usable = context->CheckOutput(command.save);
    if (!usable.ok()) return RefuseOrFail(usable);
  }

  // Nothing is logged until the first step, so that a refusal is the only line.
  ProgressDisplay display;
  command.fit.on_progress = [&](const Progress& progress) {
    if (progress.step == 1) LogStart(options, command);
    display.Show(progress);
  };
  const absl::StatusOr<TrainedModel> model = context->Fit(command.fit);
  display.Clear();
  if (!model.ok()) return conclude(RefuseOrFail, model.status());
  LogFit(model->summary(), options.executor_cores);

  const absl::StatusOr<Evaluation> evaluation = context->Evaluate(*model);
  if (!evaluation.ok()) return Fail(evaluation.status());
  LogEvaluation(*evaluation);

  if (saving) {
    command.save.evaluation = *evaluation;
    const absl::Status saved = context->Save(*model, command.save);
    if (!saved.ok()) return conclude(Fail, saved);
    spdlog::info("saved to {}", command.save.output);
  }
  return kSucceeded;
}

}  // namespace podring

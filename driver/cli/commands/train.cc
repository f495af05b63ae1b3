#include "driver/cli/commands/train.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "common/logging.h"
#include "common/text/counted.h"
#include "driver/cli/commands/job_output.h"
#include "driver/cli/console/progress_display.h"
#include "driver/session/session.h"
#include "driver/watch/tensorboard.h"
#include "k8s/objects/objects.h"

namespace podring {
namespace {

void LogStart(const ContextOptions& context, const TrainCommand& command, const std::string& model,
              const watch::Server* server) {
  spdlog::info("training {} on {} with {} of {}", model, command.fit.data,
               Counted(context.num_executors, "executor"), Counted(context.executor_cores, "core"));
  if (server != nullptr) spdlog::info("the job's page is at {}", server->url());
  if (command.save.output.empty()) spdlog::warn("there is no --output, so nothing will be saved");
}

void LogFit(const FitSummary& fit, const SelectionOptions& selection, int executor_cores) {
  if (fit.resumed_step == fit.steps) {
    spdlog::info("no step was taken, as the checkpoint is of the job's last step");
  } else {
    spdlog::info("trained on {} in {:.2f} s{}", Counted(fit.samples, "sample"), fit.seconds,
                 fit.resumed_step == 0 ? "" : ", counting the steps before the checkpoint");
  }
  if (fit.stopped_early) {
    spdlog::info("stopped early, after {} without a better score",
                 Counted(*selection.patience, "epoch"));
  }
  if (selection.keep_best && fit.validation.samples > 0) {
    spdlog::info("kept the weights of epoch {}, with validation {}", fit.kept_epoch,
                 ScoresText(fit.validation.accuracy, fit.validation.loss, fit.validation.metrics));
  }
  if (fit.threads < executor_cores) {
    spdlog::warn("--executor-cores is {}, but the CPUs available allowed only {}", executor_cores,
                 Counted(fit.threads, "thread"));
  }
}

void LogEvaluation(const Evaluation& test, bool validated) {
  if (test.samples > 0) {
    LogWithFields(absl::StrCat("test ", ScoresText(test.accuracy, test.loss, test.metrics), "  on ",
                               Counted(test.samples, "sample")),
                  {{"event", "test"},
                   {"test_samples", test.samples},
                   {"test_loss", test.loss},
                   {"test_accuracy", test.accuracy},
                   {"test_metrics", test.metrics}});
  } else if (!validated) {
    spdlog::warn(
        "no test split was read, so the model was not tested; pass --test-data, or hold "
        "samples out with --validation-split");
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

  void ShowFailure(const absl::Status& error) const {
    journal->OnEnded(error);
    if (server != nullptr) server->AwaitLastPoll();
  }

  std::shared_ptr<watch::Journal> journal;
  std::unique_ptr<watch::Server> server;
  std::optional<watch::EventFile> events;
};

// One run of `podring train`.
class TrainJob {
 public:
  TrainJob(Launcher launcher, TrainCommand command)
      : session_(std::move(launcher), Session::OnError::kWindDown),
        command_(std::move(command)),
        audience_{.journal = std::make_shared<watch::Journal>(context().name, command_.fit.model,
                                                              command_.fit.data)} {
    audience_.journal->OnLaunched({.id = session_.launcher().job_id(),
                                   .command = command_.command_line,
                                   .image = k8s::ImageOf(session_.launcher().executor_template())});
    if (!command_.save.output.empty()) output_.emplace(session_, command_);
  }

  ExitCode Run() {
    absl::Status status = Fit();
    const bool trained = status.ok();
    if (trained) status = TestAndSave();
    if (status.ok()) return kSucceeded;
    if (output_ && !record_.history.empty()) {
      status = KeepUnfinished(status);
    } else if (output_ && session_.launcher().own_job() && !absl::IsCancelled(status)) {
      output_->KeepRefusal(audience_.journal->View(), status);
    }
    audience_.ShowFailure(status);
    session_.EndExecutors();  // So that their last lines come before the cause.
    return trained ? Fail(status) : RefuseOrFail(status);
  }

 private:
  const ContextOptions& context() const { return session_.launcher().options().context; }

  absl::StatusOr<FitRequest> MakeRequest() {
    // The output is checked before the slow tracing, unless it takes pods to do so.
    const bool needs_pods = session_.launcher().ExecutorsSee(command_.save.output);
    if (output_ && !needs_pods) {
      ABSL_RETURN_IF_ERROR(output_->Check());
    }
    ABSL_ASSIGN_OR_RETURN(
        FitRequest request,
        MakeFitRequest(session_.launcher(), SavingByDefault(command_), session_.Aids()));
    audience_.journal->NameModel(request.spec.model());
    if (output_ && needs_pods) {
      ABSL_RETURN_IF_ERROR(output_->Check());
    }
    // Checkpoints that nobody has asked for come as often as their size allows.
    if (const CheckpointOptions& given = command_.fit.checkpoints;
        given.dir.empty() && !given.every) {
      request.spec.mutable_checkpoints()->clear_every_seconds();
    }
    request.salvages = output_.has_value();
    request.journal = audience_.journal;
    request.traced_steps = command_.watch.traced_steps;
    return request;
  }

  absl::Status Fit() {
    ABSL_RETURN_IF_ERROR(audience_.Gather(command_.watch));
    ABSL_ASSIGN_OR_RETURN(FitRequest request, MakeRequest());
    // Nothing is logged until the first step, so that a refusal is the only line.
    ProgressDisplay display;
    bool begun = false;
    request.on_progress = [&](const Progress& progress) {
      if (!std::exchange(begun, true))
        LogStart(context(), command_, request.spec.model(), audience_.server.get());
      if (audience_.events) audience_.events->Add(progress);
      display.Show(progress);
    };
    ABSL_ASSIGN_OR_RETURN(FitPlan plan, session_.Run(PlanFit, request));
    ABSL_RETURN_IF_ERROR(output_ ? output_->Claim(plan) : CheckUnobstructed(plan));
    const absl::Status status = session_.Run([&](Coordinator& coordinator) {
      return CarryOutFit(coordinator, request, std::move(plan), record_);
    });
    display.Clear();
    ABSL_RETURN_IF_ERROR(status);
    LogFit(record_.summary, command_.fit.selection, context().executor_cores);
    if (!command_.watch.traced_steps.empty() && record_.traces.empty()) {
      spdlog::warn("this run took none of --trace-steps, so there is no trace");
    }
    return absl::OkStatus();
  }

  // The last checkpoint has the weights by now, so a driver that dies here loses no training.
  absl::Status TestAndSave() {
    ABSL_ASSIGN_OR_RETURN(test_, session_.Evaluate(record_.result, {}));
    LogEvaluation(*test_, record_.summary.validation.samples > 0);
    if (output_) {
      ABSL_RETURN_IF_ERROR(output_->Publish(record_, *test_));
      spdlog::info("saved to {}", command_.save.output);
    }
    audience_.ShowEnd(*test_);
    return absl::OkStatus();
  }

  // Returns the error, with where the weights are.
  absl::Status KeepUnfinished(const absl::Status& error) {
    const std::string folder = output_->KeepUnfinished(record_, test_, error);
    if (folder.empty()) return error;
    const std::string where =
        absl::StrCat("the weights of step ", record_.result_steps, " are in ", folder);
    if (!absl::IsCancelled(error))
      return {error.code(), absl::StrCat(error.message(), "; ", where)};
    spdlog::info("{}", where);
    return error;
  }

  Session session_;
  const TrainCommand command_;
  Audience audience_;
  std::optional<JobOutput> output_;
  FitRecord record_;
  std::optional<Evaluation> test_;
};

}  // namespace

FitOptions SavingByDefault(const TrainCommand& command) {
  FitOptions fit = command.fit;
  if (!command.save.output.empty() && fit.checkpoints.dir.empty()) {
    fit.checkpoints.dir = UnfinishedFolderOf(command.save.output);
    fit.checkpoints.keep = fit.checkpoints.keep.value_or(1);
  }
  return fit;
}

ExitCode Train(Launcher launcher, TrainCommand command) {
  return TrainJob(std::move(launcher), std::move(command)).Run();
}

}  // namespace podring

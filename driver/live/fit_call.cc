#include "driver/live/fit_call.h"

#include <absl/status/status_macros.h>

#include <utility>

#include "common/os/spool.h"
#include "data/sampling/sampler.h"
#include "driver/live/messages.h"
#include "driver/session/reports.h"

namespace podring::live {
namespace {

proto::Decisions DecisionsOf(const api::Decision& decision, int64_t steps) {
  proto::Decisions decided;
  if (decision.stop()) decided.set_stop_steps(steps);
  if (decision.has_callback_state()) decided.set_callback_state(decision.callback_state());
  if (decision.rates().empty()) return decided;
  proto::RateChange& change = *decided.add_rate_changes();
  change.set_step(steps);
  *change.mutable_rates() = decision.rates();
  return decided;
}

}  // namespace

absl::StatusOr<FitRequest> FitCall::MakeRequest() const {
  ABSL_ASSIGN_OR_RETURN(FitOptions options, OptionsOf(call));
  options.model = name;
  absl::Cord moments;
  if (!call.optimizer_state().empty()) {
    ABSL_ASSIGN_OR_RETURN(moments, MapFile(call.optimizer_state()));
  }
  ABSL_ASSIGN_OR_RETURN(OptimizerState earlier, OptimizerState::Parse(moments));
  earlier.continuation() = call.earlier();
  SessionAids aids = session.Aids();
  aids.imported = &model;
  ABSL_ASSIGN_OR_RETURN(FitRequest request,
                        MakeFitRequest(session.launcher(), options, aids, std::move(earlier)));
  proto::JobSpec& spec = request.spec;
  for (const int kind : MetricsOf(call.metrics(), spec.training().loss(), model.graph()))
    spec.add_metrics(static_cast<proto::Metric::Kind>(kind));
  if (call.training().checkpoint_dir().empty()) {
    spec.mutable_checkpoints()->set_provisional(true);
    if (!options.checkpoints.every) spec.mutable_checkpoints()->clear_every_seconds();
  }
  return request;
}

absl::StatusOr<int64_t> FitCall::CountSteps() const {
  ABSL_ASSIGN_OR_RETURN(const FitRequest request, MakeRequest());
  const proto::TrainingSpec& training = request.spec.training();
  ABSL_ASSIGN_OR_RETURN(const proto::DataInfo data,
                        session.Run(&Coordinator::LoadData, request.spec.data(),
                                    training.normalization(), LoadChoices()));
  return EpochPlan(training, data.train_samples()).steps_per_epoch();
}

absl::Status FitCall::Run(api::Reply& reply) const {
  ABSL_ASSIGN_OR_RETURN(FitRequest request, MakeRequest());
  request.salvages = true;
  // A later fit would only repeat it.
  request.logs_recipe = call.earlier().steps() == 0;
  request.journal = journal;
  request.pauses = call.pauses();
  request.on_pause = [this](const Pause& pause) { return AskClient(pause); };
  request.on_progress = [this](const Progress& progress) {
    api::Event event;
    *event.mutable_progress() = MessageOf(progress);
    channel.Send(event);
  };
  ABSL_ASSIGN_OR_RETURN(FitPlan plan, session.Run(PlanFit, request));
  ABSL_RETURN_IF_ERROR(CheckUnobstructed(plan));

  journal->Restart(name, call.data().uri());
  api::Event event;
  api::Started& started = *event.mutable_started();
  started.set_steps_per_epoch(
      EpochPlan(request.spec.training(), plan.data.train_samples()).steps_per_epoch());
  started.set_page(page);
  started.set_resumes(plan.resumes());
  started.set_callback_state(plan.decided.callback_state());
  started.set_decided_steps(plan.decided.through_steps());
  channel.Send(event);
  if (call.has_pauses()) {
    const api::Request answer = channel.Next().value_or(Channel::Received()).request;
    if (!answer.has_decision()) return absl::CancelledError("the job was cancelled");
    if (!plan.resumes()) plan.decided = DecisionsOf(answer.decision(), 0);
  }
  FitRecord record;
  absl::Status status = session.Run([&](Coordinator& coordinator) {
    return CarryOutFit(coordinator, request, std::move(plan), record);
  });
  journal->OnEnded(status);
  if (!record.has_weights()) return status;

  api::Trained trained;
  ABSL_ASSIGN_OR_RETURN(*trained.mutable_state(), HandOver(record));
  for (const Progress& progress : record.history) {
    if (progress.epoch_ended || &progress == &record.history.back())
      *trained.add_epochs() = MessageOf(progress);
  }
  *reply.mutable_trained() = std::move(trained);
  return status.ok() && !call.output().empty() ? WriteOutput(record) : status;
}

absl::StatusOr<proto::Decisions> FitCall::AskClient(const Pause& pause) const {
  const proto::Paused& paused = pause.executors;
  api::Event event;
  api::Pause& message = *event.mutable_pause();
  *message.mutable_progress() = MessageOf(pause.progress);
  *message.mutable_rates() = paused.rates();
  *message.mutable_rate_factors() = paused.rate_factors();
  if (paused.has_plateau()) *message.mutable_plateau() = paused.plateau();
  while (true) {
    channel.Send(event);
    const api::Request answer = channel.Next().value_or(Channel::Received()).request;
    if (answer.has_decision()) return DecisionsOf(answer.decision(), pause.progress.step);
    if (!answer.has_peek()) return absl::CancelledError("the job was cancelled");
    ABSL_ASSIGN_OR_RETURN(const FitRecord record, pause.peek());
    ABSL_ASSIGN_OR_RETURN(*event.mutable_state(), HandOver(record));
  }
}

absl::StatusOr<api::State> FitCall::HandOver(const FitRecord& record) const {
  const proto::SavedModel& saved = record.result.source.saved;
  const proto::Continuation& reached = record.optimizer.continuation();
  api::State state;
  ABSL_ASSIGN_OR_RETURN(*state.mutable_weights(), folders.Hand(saved.weights()));
  ABSL_ASSIGN_OR_RETURN(*state.mutable_optimizer_state(),
                        folders.Hand(record.optimizer.SerializeTensors()));
  state.set_steps(reached.steps() - call.earlier().steps());
  *state.mutable_rates() = reached.rates();
  if (reached.has_plateau()) *state.mutable_plateau() = reached.plateau();
  *state.mutable_course() = reached.course();
  *state.mutable_schema() = saved.schema();
  *state.mutable_normalization() = saved.recipe().normalization();
  return state;
}

absl::Status FitCall::WriteOutput(const FitRecord& record) const {
  ABSL_ASSIGN_OR_RETURN(const Evaluation test, session.Evaluate(record.result, {}));
  journal->OnEvaluated(test);
  ABSL_ASSIGN_OR_RETURN(const OutputFiles files, OutputFilesOf(record, test));
  return WriteOutputFolder(call.output(), /*overwrite=*/true, files);
}

}  // namespace podring::live

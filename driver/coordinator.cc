#include "driver/coordinator.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <utility>
#include <variant>

#include "common/rpc.h"

namespace podring {
namespace {

// How long a lost connection waits for the failure or exit that explains it. A neighbour's
// keepalive can notice a frozen executor up to one period (common/rpc.cc) before the driver's.
constexpr absl::Duration kDisconnectedGrace = absl::Seconds(2);
constexpr absl::Duration kLostNeighbourGrace = absl::Seconds(6);

absl::Status Blame(int executor, absl::StatusCode code, std::string_view what) {
  return {code, absl::StrCat("executor ", executor, " ", what)};
}

absl::Status FailureStatus(int executor, const proto::Failure& failure) {
  const auto code = static_cast<absl::StatusCode>(failure.code());
  switch (code) {
    // Faults of the job itself: which executor met them first is of no interest.
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kAborted:
      return {code, failure.message()};
    default:
      return Blame(executor, code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code,
                   "failed: " + failure.message());
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Start(std::unique_ptr<Cluster> cluster,
                                                                const proto::ClusterSpec& spec,
                                                                absl::Duration timeout,
                                                                std::stop_token stop) {
  const absl::Time deadline = absl::Now() + timeout;
  std::unique_ptr<Coordinator> self(
      new Coordinator(std::move(cluster), spec.num_executors(), std::move(stop)));
  ABSL_ASSIGN_OR_RETURN(const std::string token, NewJobToken());
  ABSL_ASSIGN_OR_RETURN(self->server_,
                        ControlServer::Start(spec.num_executors(), token, self->events_));
  ABSL_RETURN_IF_ERROR(self->cluster_->Launch(
      spec, {.driver_address = self->server_->address(), .token = token},
      [&events = self->events_](int executor, std::string how) {
        events.Push({.executor = executor, .what = Event::Exited{std::move(how)}});
      }));
  ABSL_RETURN_IF_ERROR(self->FormRing(spec, deadline));
  return self;
}

Coordinator::Coordinator(std::unique_ptr<Cluster> cluster, int executors, std::stop_token stop)
    : executors_(executors), stop_(std::move(stop)), cluster_(std::move(cluster)) {}

// The server outlives the executors, so that one that is still starting is dismissed like the rest.
Coordinator::~Coordinator() {
  if (server_ != nullptr) server_->Dismiss();
  cluster_->Stop();
}

absl::Status Coordinator::FormRing(const proto::ClusterSpec& spec, absl::Time deadline) {
  ABSL_ASSIGN_OR_RETURN(const Reports hellos, Gather(proto::Report::kHello, deadline));
  const proto::Hello& first = hellos.front().hello();
  ring_ = {.isa = first.best_isa(),
           .shared_memory =
               spec.transport() == proto::ClusterSpec::AUTO && !first.peer().host_id().empty(),
           .threads = spec.executor_cores()};
  proto::Command command;
  proto::Join& join = *command.mutable_join();
  for (const proto::Report& report : hellos) {
    ring_.isa = std::min(ring_.isa, report.hello().best_isa());
    if (report.hello().peer().host_id() != first.peer().host_id()) ring_.shared_memory = false;
    *join.add_peers() = report.hello().peer();
  }
  join.set_isa(ring_.isa);
  join.set_shared_memory(ring_.shared_memory);
  *join.mutable_cluster() = spec;
  for (int rank = 0; rank < executors_; ++rank) {
    join.set_rank(rank);
    server_->Send(rank, std::make_shared<const proto::Command>(command));
  }

  ABSL_ASSIGN_OR_RETURN(const Reports answers, Gather(proto::Report::kJoined, deadline));
  for (const proto::Report& answer : answers) {
    ring_.threads = std::min(ring_.threads, answer.joined().threads());
  }
  return absl::OkStatus();
}

absl::StatusOr<proto::DataInfo> Coordinator::LoadData(const std::string& uri) {
  if (data_uri_ == uri) return data_;
  proto::Command command;
  command.mutable_load_data()->set_uri(uri);
  Broadcast(std::move(command));
  ABSL_ASSIGN_OR_RETURN(const Reports answers, Gather(proto::Report::kDataInfo));
  data_ = answers.front().data_info();
  for (int rank = 1; rank < executors_; ++rank) {
    if (answers[rank].data_info().SerializeAsString() != data_.SerializeAsString()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "executors 0 and %d see different datasets at %s; give them the same files", rank, uri));
    }
  }
  data_uri_ = uri;
  return data_;
}

absl::StatusOr<proto::Fitted> Coordinator::Fit(proto::Fit fit, ProgressHandler on_progress) {
  const size_t state_bytes = fit.state().size();
  proto::Command command;
  *command.mutable_fit() = std::move(fit);
  Broadcast(std::move(command));
  ABSL_ASSIGN_OR_RETURN(Reports answers,
                        Gather(proto::Report::kFitted, absl::InfiniteFuture(), on_progress));
  proto::Fitted merged = std::move(*answers.front().mutable_fitted());
  if (merged.state().size() != state_bytes) {
    return Blame(0, absl::StatusCode::kInternal, "returned weights of the wrong size");
  }
  for (int rank = 1; rank < executors_; ++rank) {
    const proto::Fitted& other = answers[rank].fitted();
    if (other.state_crc32c() != merged.state_crc32c()) {
      return absl::DataLossError(absl::StrFormat(
          "executors 0 and %d ended with different weights (CRC32C %08x and %08x), which means "
          "faulty hardware or a bug in podring",
          rank, merged.state_crc32c(), other.state_crc32c()));
    }
    merged.set_samples(merged.samples() + other.samples());
  }
  return merged;
}

absl::StatusOr<proto::Evaluated::Replica> Coordinator::Evaluate(proto::Evaluate evaluate) {
  proto::Command command;
  *command.mutable_evaluate() = std::move(evaluate);
  Broadcast(std::move(command));
  ABSL_ASSIGN_OR_RETURN(const Reports answers, Gather(proto::Report::kEvaluated));
  proto::Evaluated::Replica total;
  for (const proto::Report& answer : answers) {
    for (const proto::Evaluated::Replica& replica : answer.evaluated().replicas()) {
      total.set_samples(total.samples() + replica.samples());
      total.set_correct(total.correct() + replica.correct());
      total.set_loss_sum(total.loss_sum() + replica.loss_sum());
    }
  }
  return total;
}

void Coordinator::Broadcast(proto::Command command) {
  const auto shared = std::make_shared<const proto::Command>(std::move(command));
  for (int rank = 0; rank < executors_; ++rank) server_->Send(rank, shared);
}

absl::StatusOr<Coordinator::Reports> Coordinator::Gather(
    proto::Report::KindCase kind, absl::Time deadline, std::optional<ProgressHandler> on_progress) {
  Reports answers(executors_);
  const auto answered = [&](const proto::Report& answer) { return answer.kind_case() == kind; };

  // One executor's end makes its neighbours fail, then theirs, and the news arrives in any order.
  // So a symptom is returned only if no cause follows it. Of the symptoms, the driver's own lost
  // connection is the best: it names the executor at fault.
  absl::Status disconnected;
  absl::Status lost_neighbour;

  while (!std::ranges::all_of(answers, answered)) {
    std::optional<Event> event = events_.Pop(deadline, stop_);
    if (stop_.stop_requested()) return absl::CancelledError("the job was cancelled");
    if (!event.has_value()) {
      ABSL_RETURN_IF_ERROR(disconnected);
      ABSL_RETURN_IF_ERROR(lost_neighbour);
      return Blame(std::ranges::find_if_not(answers, answered) - answers.begin(),
                   absl::StatusCode::kDeadlineExceeded, "did not start in time");
    }

    const int executor = event->executor;
    if (const auto* exited = std::get_if<Event::Exited>(&event->what)) {
      return Blame(executor, absl::StatusCode::kUnavailable, exited->how);
    }
    auto* report = std::get_if<proto::Report>(&event->what);
    if (report == nullptr) {
      disconnected.Update(Blame(executor, absl::StatusCode::kUnavailable, "stopped responding"));
      deadline = std::min(deadline, absl::Now() + kDisconnectedGrace);
    } else if (report->has_failure()) {
      absl::Status failure = FailureStatus(executor, report->failure());
      if (!absl::IsUnavailable(failure)) return failure;
      lost_neighbour.Update(std::move(failure));
      deadline = std::min(deadline, absl::Now() + kLostNeighbourGrace);
    } else if (report->has_progress() && on_progress.has_value()) {
      (*on_progress)(report->progress());
    } else if (answered(*report) && !answered(answers[executor])) {
      answers[executor] = std::move(*report);
    } else {
      return Blame(executor, absl::StatusCode::kInternal, "sent a report out of turn");
    }
  }
  return answers;
}

}  // namespace podring

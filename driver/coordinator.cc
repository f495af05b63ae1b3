#include "driver/coordinator.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <utility>
#include <variant>

#include "common/credentials.h"
#include "common/rpc.h"
#include "common/shape.h"

namespace podring {
namespace {

// A neighbour's keepalive can notice a frozen executor up to one period (common/rpc.cc) before the
// driver's.
constexpr absl::Duration kLostNeighbourGrace = absl::Seconds(6);
constexpr absl::Duration kLatenessPeriod = absl::Seconds(1);

bool SameData(const proto::DataInfo& a, const proto::DataInfo& b) {
  return Shape::FromProto(a.shape()) == Shape::FromProto(b.shape()) && a.floats() == b.floats() &&
         a.classes() == b.classes() && a.train_samples() == b.train_samples() &&
         a.test_samples() == b.test_samples() && a.validation_samples() == b.validation_samples() &&
         a.target_size() == b.target_size() &&
         (!a.has_crc32c() || !b.has_crc32c() || a.crc32c() == b.crc32c());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Start(std::unique_ptr<Cluster> cluster,
                                                                const proto::ClusterSpec& spec,
                                                                absl::Duration timeout,
                                                                std::stop_token stop) {
  std::unique_ptr<Coordinator> self(
      new Coordinator(std::move(cluster), spec.num_executors(), std::move(stop)));
  ABSL_ASSIGN_OR_RETURN(const Cluster::Endpoint endpoint, self->cluster_->Prepare());
  ABSL_ASSIGN_OR_RETURN(const std::string credentials, NewJobCredentials());
  ABSL_ASSIGN_OR_RETURN(self->server_, ControlServer::Start(spec.num_executors(), endpoint,
                                                            credentials, self->events_));
  ABSL_RETURN_IF_ERROR(self->cluster_->Launch(
      spec, {.driver_address = self->server_->address(), .credentials = credentials},
      [&events = self->events_](int executor, absl::Status cause) {
        events.Push({.executor = executor, .what = Event::Exited{std::move(cause)}});
      }));
  ABSL_RETURN_IF_ERROR(self->FormRing(spec, timeout));
  return self;
}

Coordinator::Coordinator(std::unique_ptr<Cluster> cluster, int executors, std::stop_token stop)
    : executors_(executors), stop_(std::move(stop)), cluster_(std::move(cluster)) {}

// The server outlives the executors, so that one that is still starting is dismissed like the rest.
Coordinator::~Coordinator() {
  if (server_ != nullptr) server_->Dismiss();
  cluster_->Stop();
}

absl::Status Coordinator::FormRing(const proto::ClusterSpec& spec, absl::Duration timeout) {
  ABSL_ASSIGN_OR_RETURN(
      const Reports hellos,
      Gather({.kind = proto::Report::kHello, .timeout = timeout, .on_late = [&](int executor) {
                return cluster_->ExplainAbsence(executor);
              }}));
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
    server_->Send(rank, command);
  }

  ABSL_ASSIGN_OR_RETURN(
      const Reports answers,
      Gather({.kind = proto::Report::kJoined, .timeout = timeout, .on_late = [&](int rank) {
                return NotJoined(rank, join);
              }}));
  for (const proto::Report& answer : answers) {
    ring_.threads = std::min(ring_.threads, answer.joined().threads());
  }
  return absl::OkStatus();
}

absl::StatusOr<proto::DataInfo> Coordinator::LoadData(const proto::DataSpec& spec,
                                                      const proto::Normalization& normalization) {
  proto::Command command;
  *command.mutable_load_data()->mutable_spec() = spec;
  *command.mutable_load_data()->mutable_normalization() = normalization;
  server_->Broadcast(command);
  ABSL_ASSIGN_OR_RETURN(const Reports answers, Gather({.kind = proto::Report::kDataInfo}));
  proto::DataInfo data = answers.front().data_info();
  for (int rank = 1; rank < executors_; ++rank) {
    const proto::DataInfo& other = answers[rank].data_info();
    if (!SameData(data, other)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s and %s see different datasets at %s; give them the same files, and "
                          "leave those alone while the job starts",
                          cluster_->Describe(0), cluster_->Describe(rank), spec.uri()));
    }
    data.set_seconds(std::max(data.seconds(), other.seconds()));
  }
  return data;
}

absl::StatusOr<proto::Fitted> Coordinator::Fit(proto::Fit fit, ProgressHandler on_progress) {
  const size_t state_bytes = fit.state().size();
  proto::Command command;
  *command.mutable_fit() = std::move(fit);
  server_->Broadcast(command);
  ABSL_ASSIGN_OR_RETURN(Reports answers,
                        Gather({.kind = proto::Report::kFitted, .on_progress = on_progress}));
  proto::Fitted merged = std::move(*answers.front().mutable_fitted());
  if (merged.state().size() != state_bytes) {
    return Blame(0, absl::StatusCode::kInternal, "returned weights of the wrong size");
  }
  for (int rank = 1; rank < executors_; ++rank) {
    const proto::Fitted& other = answers[rank].fitted();
    if (other.state_crc32c() != merged.state_crc32c()) {
      return absl::DataLossError(absl::StrFormat(
          "%s and %s ended with different weights (CRC32C %08x and %08x), which means "
          "faulty hardware or a bug in podring",
          cluster_->Describe(0), cluster_->Describe(rank), merged.state_crc32c(),
          other.state_crc32c()));
    }
    merged.set_samples(merged.samples() + other.samples());
  }
  return merged;
}

absl::StatusOr<proto::Evaluated> Coordinator::Evaluate(proto::Evaluate evaluate) {
  proto::Command command;
  *command.mutable_evaluate() = std::move(evaluate);
  server_->Broadcast(command);
  ABSL_ASSIGN_OR_RETURN(const Reports answers, Gather({.kind = proto::Report::kEvaluated}));
  proto::Evaluated merged;
  for (const proto::Report& answer : answers) merged.MergeFrom(answer.evaluated());
  return merged;
}

absl::StatusOr<std::string> Coordinator::Predict(proto::Predict predict) {
  proto::Command command;
  *command.mutable_predict() = std::move(predict);
  server_->Broadcast(command);
  ABSL_ASSIGN_OR_RETURN(const Reports answers, Gather({.kind = proto::Report::kPredicted}));
  std::string values;
  for (const proto::Report& answer : answers) values += answer.predicted().values();
  return values;
}

absl::StatusOr<proto::Explained> Coordinator::Explain(proto::Explain explain) {
  proto::Command command;
  *command.mutable_explain() = std::move(explain);
  server_->Send(0, command);
  ABSL_ASSIGN_OR_RETURN(const Reports answers,
                        Gather({.kind = proto::Report::kExplained, .rank_0_only = true}));
  return answers.front().explained();
}

absl::Status Coordinator::PlaceFiles(proto::PlaceFiles files) {
  proto::Command command;
  *command.mutable_place_files() = std::move(files);
  server_->Broadcast(command);
  return Gather({.kind = proto::Report::kDone}).status();
}

absl::Status Coordinator::CheckOutput(const std::string& uri, bool overwrite) {
  proto::Command command;
  command.mutable_check_output()->set_uri(uri);
  command.mutable_check_output()->set_overwrite(overwrite);
  server_->Send(0, command);
  return Gather({.kind = proto::Report::kDone, .rank_0_only = true}).status();
}

absl::Status Coordinator::WriteOutput(const std::string& uri, bool overwrite,
                                      const OutputFiles& files) {
  proto::Command command;
  proto::WriteOutput& write = *command.mutable_write_output();
  write.set_uri(uri);
  write.set_overwrite(overwrite);
  write.set_model(files.model);
  write.set_metrics(files.metrics);
  write.set_summary(files.summary);
  write.set_graph(files.graph);
  server_->Send(0, command);
  return Gather({.kind = proto::Report::kDone, .rank_0_only = true}).status();
}

absl::StatusOr<std::vector<proto::Probed>> Coordinator::Probe(std::vector<std::string> folders) {
  proto::Command command;
  proto::Probe& probe = *command.mutable_probe();
  for (std::string& folder : folders) probe.add_folders(std::move(folder));
  server_->Broadcast(command);
  ABSL_ASSIGN_OR_RETURN(const Reports answers, Gather({.kind = proto::Report::kProbed}));
  std::vector<proto::Probed> probed(executors_);
  std::ranges::transform(answers, probed.begin(), &proto::Report::probed);
  return probed;
}

absl::Status Coordinator::ClaimDestination(const proto::Destination& destination) {
  proto::Command command;
  *command.mutable_claim_destination() = destination;
  server_->Send(0, command);
  return Gather({.kind = proto::Report::kDone, .rank_0_only = true}).status();
}

absl::StatusOr<std::vector<proto::Surveyed>> Coordinator::Survey(const proto::DataSpec& spec,
                                                                 ProgressHandler on_progress) {
  proto::Command command;
  *command.mutable_survey() = spec;
  server_->Broadcast(command);
  ABSL_ASSIGN_OR_RETURN(const Reports answers,
                        Gather({.kind = proto::Report::kSurveyed, .on_progress = on_progress}));
  std::vector<proto::Surveyed> shares(executors_);
  std::ranges::transform(answers, shares.begin(), &proto::Report::surveyed);
  return shares;
}

absl::Status Coordinator::WriteParts(const proto::Preparation& plan, ProgressHandler on_progress) {
  proto::Command command;
  *command.mutable_write_parts() = plan;
  server_->Broadcast(command);
  return Gather({.kind = proto::Report::kDone, .on_progress = on_progress}).status();
}

absl::Status Coordinator::Publish(const proto::Preparation& plan) {
  proto::Command command;
  *command.mutable_publish() = plan;
  server_->Send(0, command);
  return Gather({.kind = proto::Report::kDone, .rank_0_only = true}).status();
}

absl::StatusOr<Coordinator::Reports> Coordinator::Gather(const Expectation& expected) {
  const int asked = expected.rank_0_only ? 1 : executors_;
  Reports answers(asked);
  const auto awaited = [&](int executor) {
    return executor < asked && answers[executor].kind_case() != expected.kind;
  };
  absl::Time deadline =
      absl::Now() + (disconnected_.ok() ? expected.timeout : cluster_->exit_latency());

  // One executor's end makes its neighbours fail, then theirs, and the news arrives in any order.
  // So a symptom is returned only if no cause follows it. Of the symptoms, the driver's own lost
  // connection is the best: it names the executor at fault.
  absl::Status lost_neighbour;

  for (int missing = asked; missing > 0;) {
    std::optional<Event> event = events_.Pop(deadline, stop_);
    if (stop_.stop_requested()) return absl::CancelledError("the job was cancelled");
    if (!event.has_value()) {
      ABSL_RETURN_IF_ERROR(disconnected_);
      ABSL_RETURN_IF_ERROR(lost_neighbour);
      for (int executor = 0; executor < asked; ++executor) {
        if (!awaited(executor)) continue;
        ABSL_RETURN_IF_ERROR(expected.on_late(executor));
      }
      deadline = absl::Now() + kLatenessPeriod;
      continue;
    }

    const int executor = event->executor;
    if (const auto* exited = std::get_if<Event::Exited>(&event->what)) return exited->cause;
    auto* report = std::get_if<proto::Report>(&event->what);
    if (report == nullptr) {
      if (!disconnected_.ok()) continue;
      disconnected_ = Blame(executor, absl::StatusCode::kUnavailable, "stopped responding");
      deadline = absl::Now() + cluster_->exit_latency();
    } else if (report->has_failure()) {
      absl::Status failure = FailureStatus(executor, report->failure());
      if (report->failure().code() != static_cast<int>(absl::StatusCode::kUnavailable)) {
        return failure;
      }
      if (!disconnected_.ok() || !lost_neighbour.ok()) continue;
      lost_neighbour = std::move(failure);
      deadline = absl::Now() + std::max(kLostNeighbourGrace, cluster_->exit_latency());
    } else if (report->has_progress() && expected.on_progress.has_value()) {
      (*expected.on_progress)(report->progress());
    } else if (report->kind_case() == expected.kind && awaited(executor)) {
      answers[executor] = std::move(*report);
      --missing;
    } else {
      return Blame(executor, absl::StatusCode::kInternal, "sent a report out of turn");
    }
  }
  return answers;
}

absl::Status Coordinator::Blame(int executor, absl::StatusCode code, std::string_view what) const {
  return {code, absl::StrCat(cluster_->Describe(executor), " ", what)};
}

absl::Status Coordinator::FailureStatus(int executor, const proto::Failure& failure) const {
  const auto code = static_cast<absl::StatusCode>(failure.code());
  switch (code) {
    // Faults of the job itself. Only the cluster knows whether it matters who met them.
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kAborted:
      return cluster_->Annotate(executor, {code, failure.message()});
    default:
      return Blame(executor, code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code,
                   "failed: " + failure.message());
  }
}

absl::Status Coordinator::NotJoined(int rank, const proto::Join& join) const {
  std::string what = "did not join the ring in time";
  if (executors_ > 1 && !join.shared_memory()) {
    const auto address = [&](int step) {
      return join.peers((rank + executors_ + step) % executors_).ring_address();
    };
    absl::StrAppend(&what, ": at ", address(0), " it must be reached from ", address(-1),
                    " and reach ", address(1), "; ", kBlockedRingAdvice);
  }
  return Blame(rank, absl::StatusCode::kDeadlineExceeded, what);
}

}  // namespace podring

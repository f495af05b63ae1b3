#include "driver/coordination/coordinator.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "common/logging.h"
#include "common/os/spool.h"
#include "common/rpc/credentials.h"
#include "common/rpc/rpc.h"
#include "common/split_checksums.h"

namespace podring {
namespace {

// After this, new executors are likely to be ready sooner than the busy ones.
constexpr absl::Duration kRecoveryTime = absl::Seconds(3);
constexpr int kEveryExecutor = std::numeric_limits<int>::max();

bool SameData(const proto::DataInfo& a, const proto::DataInfo& b) {
  return a.schema().SerializeAsString() == b.schema().SerializeAsString() &&
         a.floats() == b.floats() && a.classes() == b.classes() &&
         a.train_samples() == b.train_samples() && a.test_samples() == b.test_samples() &&
         a.validation_samples() == b.validation_samples() &&
         !DifferingPart(a.train_checksums(), b.train_checksums()) &&
         !DifferingPart(a.validation_checksums(), b.validation_checksums()) &&
         !DifferingPart(a.test_checksums(), b.test_checksums());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Start(std::unique_ptr<Cluster> cluster,
                                                                const proto::ClusterSpec& spec,
                                                                absl::Duration timeout,
                                                                const std::stop_token& stop) {
  std::unique_ptr<Coordinator> self(new Coordinator(std::move(cluster)));
  ABSL_ASSIGN_OR_RETURN(const Cluster::Endpoint endpoint, self->cluster_->Prepare());
  ABSL_ASSIGN_OR_RETURN(const std::string credentials, NewJobCredentials());
  ABSL_ASSIGN_OR_RETURN(
      self->server_,
      ControlServer::Start(endpoint, credentials, absl::Seconds(spec.executor_timeout_seconds())));
  ControlServer& server = *self->server_;
  self->on_stop_.emplace(stop, [&coordinator = *self] { coordinator.Interrupt(); });
  Cluster::AttachInfo attach_info = {.driver_address = server.address(),
                                     .credentials = credentials};
  // An executor must not give up on the driver sooner than the driver on it.
  if (const auto silence = static_cast<int>(2 * spec.executor_timeout_seconds());
      silence > kDriverSilenceSeconds) {
    attach_info.flags.push_back(absl::StrFormat("--driver-silence=%d", silence));
  }
  if (CurrentLogFormat() == LogFormat::kJson) attach_info.flags.emplace_back("--json-logs");
  ABSL_RETURN_IF_ERROR(
      self->cluster_->Open(attach_info, [&server](Event event) { server.Post(std::move(event)); }));
  ABSL_RETURN_IF_ERROR(self->pool_.emplace(server, *self->cluster_, spec, timeout).AwaitQuorum());
  return self;
}

// The server outlives the executors, so that one that is still starting is dismissed like the rest.
Coordinator::~Coordinator() {
  if (server_ != nullptr) server_->DismissAll();
  cluster_->Stop();
}

int Coordinator::threads() const {
  const std::vector<int> ready = pool_->Ready();
  return ready.empty() ? 0
                       : pool_->AnswerTo(ExecutorPool::kSetup, ready.front()).settled().threads();
}

std::set<std::string> Coordinator::cpus() const {
  std::set<std::string> cpus;
  for (const int id : pool_->Ready()) cpus.insert(pool_->CpuOf(id));
  return cpus;
}

void Coordinator::Kill(int executor) {
  proto::Command command;
  command.mutable_die();
  pool_->Broadcast({&executor, 1}, command);
}

void Coordinator::Interrupt() {
  server_->Post({.what = Event::Abort{absl::CancelledError("the job was cancelled")}});
}

// An executor that has answered Rest has no report of earlier work on its way.
absl::Status Coordinator::Recover() {
  const int all = pool_->spec().num_executors();
  const absl::Time deadline = pool_->Now() + kRecoveryTime;
  Rest();
  pool_->SetBounds({.least = pool_->spec().min_executors(), .most = all});
  while (pool_->AnyBusy() && pool_->Now() < deadline) {
    absl::Status status = pool_->Await(deadline).status();
    if (!status.ok() && !absl::IsCancelled(status)) return status;
  }
  if (pool_->AnyBusy() || pool_->frozen() || pool_->usable_slots() < all)
    return absl::UnavailableError("the executors are unfit for further work");
  return Tend();
}

// In place of the data, which a replacement might no longer find.
void Coordinator::Rest() {
  proto::Command command;
  command.mutable_rest();
  pool_->SetSetupCommand(ExecutorPool::kData, command);
}

absl::Status Coordinator::AwaitAll() {
  const int all = pool_->spec().num_executors();
  if (std::ssize(pool_->Ready()) >= all) return absl::OkStatus();
  if (pool_->usable_slots() < all) {
    return absl::UnavailableError(
        "the job no longer has all of its executors; run it again, with fewer if need be");
  }
  const Cluster::Bounds bounds = pool_->bounds();
  pool_->SetBounds({.least = all, .most = all});
  ABSL_RETURN_IF_ERROR(pool_->AwaitQuorum());
  pool_->SetBounds(bounds);
  return absl::OkStatus();
}

void Coordinator::AllowScalingFor(int replicas) {
  const proto::ClusterSpec& spec = pool_->spec();
  const int most =
      std::min(replicas, spec.max_executors() > 0 ? spec.max_executors() : kMaxExecutors);
  pool_->SetBounds({.least = spec.min_executors(), .most = most});
}

absl::StatusOr<proto::DataInfo> Coordinator::LoadData(const proto::DataSpec& spec,
                                                      const proto::Normalization& normalization,
                                                      const LoadChoices& choices) {
  proto::Command command;
  *command.mutable_load_data()->mutable_spec() = spec;
  *command.mutable_load_data()->mutable_normalization() = normalization;
  command.mutable_load_data()->set_validates_on_test(choices.validates_on_test);
  command.mutable_load_data()->set_as_kept(choices.as_kept);
  // Replacements are held to the first answer too.
  const auto first = std::make_shared<std::optional<ExecutorPool::Received>>();
  pool_->SetSetupCommand(
      ExecutorPool::kData, command,
      [this, first, uri = spec.uri()](const ExecutorPool::Received& received) {
        if (!*first) *first = received;
        proto::DataInfo& data = *(*first)->report.mutable_data_info();
        data.set_seconds(std::max(data.seconds(), received.report.data_info().seconds()));
        if (SameData(data, received.report.data_info())) return absl::OkStatus();
        return absl::InvalidArgumentError(absl::StrFormat(
            "%s and %s see different datasets at %s; give them the same files, and leave those "
            "alone "
            "while the job runs",
            cluster_->Describe((*first)->executor), cluster_->Describe(received.executor), uri));
      });
  ABSL_RETURN_IF_ERROR(pool_->AwaitQuorum());
  return (*first)->report.data_info();
}

absl::StatusOr<proto::Checkpoints> Coordinator::FindCheckpoints(const std::string& dir) {
  proto::Command command;
  command.mutable_find_checkpoints()->set_dir(dir);
  ABSL_ASSIGN_OR_RETURN(const Reports answers,
                        Ask(command, {.answer = proto::Report::kCheckpoints}));
  return answers.front().checkpoints();
}

absl::StatusOr<Trained> Coordinator::Fit(Training training) {
  training.fit.set_isa(PinIsa());
  held_weights_.reset();
  pool_->ClearSetupCommand(ExecutorPool::kWeights);
  ABSL_ASSIGN_OR_RETURN(Trained trained, Supervise(*pool_, training));
  // The rest of a job does not need the memory of several executors.
  AllowScalingFor(training.fit.fit().training().replicas());
  return trained;
}

void Coordinator::HoldWeights(const absl::Cord& state) {
  if (held_weights_ && SameBytes(*held_weights_, state)) return;
  held_weights_ = state;
  proto::Command command;
  command.set_hold_weights(state);
  pool_->SetSetupCommand(ExecutorPool::kWeights, command);
}

absl::StatusOr<proto::Tally> Coordinator::Evaluate(proto::Evaluate evaluate) {
  const int replicas = evaluate.training().replicas();
  proto::Command command;
  command.set_isa(PinIsa());
  *command.mutable_evaluate() = std::move(evaluate);
  ABSL_ASSIGN_OR_RETURN(const Reports answers, Ask(command, {.answer = proto::Report::kTally,
                                                             .most_executors = replicas}));
  proto::Tally merged;
  for (const proto::Report& answer : answers) merged.MergeFrom(answer.tally());
  const auto is_pair_of_classes = [](const proto::Tally::Confusion& cell) {
    return cell.label() >= 0 && cell.predicted() >= 0;
  };
  if (!std::ranges::all_of(merged.confusion(), is_pair_of_classes)) {
    return absl::InternalError("the executors returned scores that do not fit the job");
  }
  return merged;
}

absl::StatusOr<std::vector<proto::TableCensus>> Coordinator::SurveyTable(
    const proto::SurveyTable& survey) {
  proto::Command command;
  *command.mutable_survey_table() = survey;
  ABSL_ASSIGN_OR_RETURN(Reports answers, Ask(command, {.answer = proto::Report::kTableCensus,
                                                       .most_executors = kEveryExecutor}));
  std::vector<proto::TableCensus> shares;
  for (proto::Report& answer : answers) shares.push_back(std::move(*answer.mutable_table_census()));
  return shares;
}

absl::StatusOr<absl::Cord> Coordinator::ReadColumns(const proto::ReadColumns& read) {
  proto::Command command;
  *command.mutable_read_columns() = read;
  ABSL_ASSIGN_OR_RETURN(const Reports answers, Ask(command, {.answer = proto::Report::kColumns}));
  return answers.front().columns();
}

absl::StatusOr<proto::Predicted> Coordinator::Predict(proto::Predict predict) {
  const int replicas = predict.model().training().replicas();
  proto::Command command;
  command.set_isa(PinIsa());
  *command.mutable_predict() = std::move(predict);
  ABSL_ASSIGN_OR_RETURN(const Reports answers, Ask(command, {.answer = proto::Report::kPredicted,
                                                             .most_executors = replicas}));
  proto::Predicted all;
  for (const proto::Report& answer : answers) {
    all.mutable_values()->append(answer.predicted().values());
    all.mutable_masks()->MergeFrom(answer.predicted().masks());
  }
  return all;
}

absl::StatusOr<proto::Explained> Coordinator::Explain(proto::Explain explain) {
  proto::Command command;
  command.set_isa(PinIsa());
  *command.mutable_explain() = std::move(explain);
  ABSL_ASSIGN_OR_RETURN(const Reports answers, Ask(command, {.answer = proto::Report::kExplained}));
  return answers.front().explained();
}

absl::StatusOr<std::vector<proto::Measured>> Coordinator::Measure(const proto::Measure& measure) {
  proto::Command command;
  if (measure.has_peak()) command.set_isa(PinIsa());
  *command.mutable_measure() = measure;
  ABSL_ASSIGN_OR_RETURN(const Reports answers, Ask(command, {.answer = proto::Report::kMeasured,
                                                             .most_executors = kEveryExecutor}));
  std::vector<proto::Measured> measured(answers.size());
  std::ranges::transform(answers, measured.begin(), &proto::Report::measured);
  return measured;
}

absl::Status Coordinator::PlaceFiles(proto::PlaceFiles files) {
  proto::Command command;
  *command.mutable_place_files() = std::move(files);
  pool_->SetSetupCommand(ExecutorPool::kFiles, command);
  return pool_->AwaitQuorum();
}

absl::Status Coordinator::Upload(int slot, proto::PlaceFiles files) {
  const auto step = static_cast<ExecutorPool::SetupStep>(ExecutorPool::kUpload + slot);
  proto::Command command;
  *command.mutable_place_files() = std::move(files);
  pool_->SetSetupCommand(step, command);
  absl::Status status = pool_->AwaitQuorum();
  if (!status.ok()) pool_->ClearSetupCommand(step);
  return status;
}

absl::Status Coordinator::CheckOutput(const std::string& uri, bool overwrite, bool shared) {
  proto::Command command;
  command.mutable_check_output()->set_uri(uri);
  command.mutable_check_output()->set_overwrite(overwrite);
  command.mutable_check_output()->set_shared(shared);
  return Ask(command, {}).status();
}

absl::Status Coordinator::WriteOutput(const std::string& uri, bool overwrite,
                                      const OutputFiles& files) {
  // Asked apart, because a second attempt may find files of the first.
  if (!overwrite) {
    ABSL_RETURN_IF_ERROR(CheckOutput(uri, overwrite, /*shared=*/true));
  }
  proto::Command command;
  proto::WriteOutput& write = *command.mutable_write_output();
  write.set_uri(uri);
  absl::Cord tensors = files.model;
  tensors.Append(files.optimizer);
  write.set_tensors(tensors);
  write.set_model_bytes(static_cast<int64_t>(files.model.size()));
  write.set_metrics(std::string(files.metrics));
  write.set_summary(std::string(files.summary));
  write.set_graph(std::string(files.graph));
  write.set_page(std::string(files.page));
  write.set_events(std::string(files.events));
  write.set_trace(std::string(files.trace));
  return Ask(command, {}).status();
}

absl::StatusOr<proto::OutputSurvey> Coordinator::SurveyOutput(const std::string& uri) {
  proto::Command command;
  command.mutable_survey_output()->set_uri(uri);
  ABSL_ASSIGN_OR_RETURN(const Reports answers,
                        Ask(command, {.answer = proto::Report::kOutputSurvey}));
  return answers.front().output_survey();
}

absl::Status Coordinator::RemoveUnfinished(proto::RemoveUnfinished removal) {
  proto::Command command;
  *command.mutable_remove_unfinished() = std::move(removal);
  return Ask(command, {}).status();
}

absl::Status Coordinator::WriteFile(const std::string& uri, const std::string& contents) {
  proto::Command command;
  command.mutable_write_file()->set_uri(uri);
  command.mutable_write_file()->set_contents(contents);
  return Ask(command, {}).status();
}

absl::StatusOr<std::vector<proto::Probed>> Coordinator::Probe(std::vector<std::string> folders) {
  pool_->Freeze();
  ABSL_RETURN_IF_ERROR(FormGroupOfAll());
  proto::Command command;
  proto::Probe& probe = *command.mutable_probe();
  for (std::string& folder : folders) probe.add_folders(std::move(folder));
  ABSL_ASSIGN_OR_RETURN(const Reports answers, Ask(command, {.answer = proto::Report::kProbed,
                                                             .most_executors = kEveryExecutor}));
  std::vector<proto::Probed> probed(answers.size());
  std::ranges::transform(answers, probed.begin(), &proto::Report::probed);
  return probed;
}

absl::StatusOr<std::vector<proto::Measured>> Coordinator::TimeAllReduces(
    std::span<const int64_t> bytes) {
  pool_->Freeze();
  proto::Measure measure;
  // With no sizes yet, it only ends any state of training, from which a Join would go on.
  measure.mutable_all_reduces();
  ABSL_RETURN_IF_ERROR(Measure(measure).status());
  ABSL_RETURN_IF_ERROR(FormGroupOfAll());
  measure.mutable_all_reduces()->mutable_bytes()->Assign(bytes.begin(), bytes.end());
  return Measure(measure);
}

absl::Status Coordinator::ClaimDestination(const proto::Destination& destination) {
  pool_->Freeze();
  proto::Command command;
  *command.mutable_claim_destination() = destination;
  return Ask(command, {}).status();
}

absl::StatusOr<std::vector<proto::Surveyed>> Coordinator::Survey(const proto::DataSpec& spec,
                                                                 ProgressHandler on_progress) {
  proto::Command command;
  *command.mutable_survey() = spec;
  ABSL_ASSIGN_OR_RETURN(const Reports answers, Ask(command, {.answer = proto::Report::kSurveyed,
                                                             .most_executors = kEveryExecutor,
                                                             .on_progress = on_progress}));
  std::vector<proto::Surveyed> shares(answers.size());
  std::ranges::transform(answers, shares.begin(), &proto::Report::surveyed);
  return shares;
}

absl::Status Coordinator::WriteParts(const proto::Preparation& plan, ProgressHandler on_progress) {
  proto::Command command;
  *command.mutable_write_parts() = plan;
  return Ask(command, {.most_executors = kEveryExecutor, .on_progress = on_progress}).status();
}

absl::Status Coordinator::Publish(const proto::Preparation& plan) {
  proto::Command command;
  *command.mutable_publish() = plan;
  return Ask(command, {}).status();
}

absl::StatusOr<Coordinator::Reports> Coordinator::Ask(const proto::Command& command,
                                                      const Request& request) {
  const auto on_other = [&](const ExecutorPool::Received& received) {
    if (received.report.has_progress() && request.on_progress) {
      (*request.on_progress)(received.report.progress());
    }
    return absl::OkStatus();
  };
  const absl::Time deadline =
      winding_down_ ? pool_->Now() + pool_->startup_timeout() : absl::InfiniteFuture();
  while (true) {
    if (!winding_down_) {
      ABSL_RETURN_IF_ERROR(pool_->AwaitQuorum());
    }
    std::vector<int> asked = pool_->Ready();
    if (asked.empty() || pool_->Now() >= deadline) {
      return absl::UnavailableError("no executor is left that answers");
    }
    asked.resize(std::min<size_t>(asked.size(), request.most_executors));
    ABSL_ASSIGN_OR_RETURN(ExecutorPool::Answers answers,
                          pool_->Collect(asked, pool_->Broadcast(asked, command), request.answer,
                                         deadline, on_other));
    if (answers.size() < asked.size()) continue;
    // Only work that may be the cause of a crash shows that the crashes are over.
    if (command.has_isa()) pool_->Credit(asked);
    Reports reports;
    for (proto::Report& answer : std::views::values(answers)) reports.push_back(std::move(answer));
    return reports;
  }
}

absl::Status Coordinator::FormGroupOfAll() {
  ABSL_RETURN_IF_ERROR(pool_->AwaitQuorum());
  const std::vector<int> all = pool_->Ready();
  proto::Command command;
  command.mutable_halt()->set_shared_memory(pool_->ShareMemory(all));
  ABSL_ASSIGN_OR_RETURN(const Reports halted, Ask(command, {.answer = proto::Report::kHalted,
                                                            .most_executors = kEveryExecutor}));
  proto::Join& join = *command.mutable_join();
  join.mutable_replicas()->resize(static_cast<int>(all.size()), 1);
  join.set_patience_seconds(absl::ToDoubleSeconds(pool_->startup_timeout()));
  std::map<int, std::string> ports;
  for (size_t i = 0; i < all.size(); ++i) ports[all[i]] = halted[i].halted().port();
  const int64_t serial = pool_->BroadcastJoin(pool_->AssignRanks(ports, join), command);
  const auto fail_if_broken = [](const ExecutorPool::Received& received) {
    return received.report.has_broken() ? absl::UnavailableError(received.report.broken().message())
                                        : absl::OkStatus();
  };
  return pool_->Collect(all, serial, proto::Report::kDone, absl::InfiniteFuture(), fail_if_broken)
      .status();
}

}  // namespace podring

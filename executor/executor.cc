#include "executor/executor.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <exception>
#include <new>
#include <ranges>

#include "data/normalization.h"
#include "data/output_folder.h"
#include "data/prepare/publish.h"
#include "executor/engine/isa.h"
#include "executor/evaluate.h"
#include "executor/explain.h"
#include "executor/fit.h"
#include "executor/host/limits.h"
#include "executor/host/scheduling.h"
#include "executor/probe.h"
#include "executor/working_folder.h"

namespace podring {
namespace {

// What the program, its libraries and its buffers for reading take.
constexpr int64_t kOwnBytes = 64 << 20;

}  // namespace

absl::StatusOr<Executor> Executor::Create(const Options& options) {
  Executor executor;
  ABSL_ASSIGN_OR_RETURN(executor.isa_, BestIsa());
  ABSL_ASSIGN_OR_RETURN(executor.grpc_link_, GrpcLink::Create(options.host, options.credentials));
  // A pod shares neither memory nor limits, though its host id may say so: under hostPID, in a
  // sandbox that makes the id up, or when its namespace has the number of one that has ended.
  if (!options.in_pod) executor.shared_memory_link_ = SharedMemoryLink::Create().value_or(nullptr);
  return executor;
}

proto::Hello Executor::Hello(int id) const {
  proto::Hello hello;
  hello.set_executor_id(id);
  hello.set_version(PODRING_VERSION);
  hello.set_best_isa(isa_);
  proto::Peer& peer = *hello.mutable_peer();
  peer.set_ring_address(grpc_link_->address());
  if (shared_memory_link_ != nullptr) {
    peer.set_host_id(SharedMemoryLink::HostId());
    peer.set_inbox_path(shared_memory_link_->inbox_path());
  }
  return hello;
}

void Executor::Handle(const proto::Command& command, Reporter report) {
  absl::StatusOr<proto::Report> answer;
  try {
    answer = Answer(command, report);
  } catch (const std::bad_alloc&) {
    answer = absl::ResourceExhaustedError("out of memory; lower --batch-size");
  } catch (const std::exception& error) {
    // LibTorch appends a stack trace.
    const std::string_view what = error.what();
    answer = absl::InternalError(what.substr(0, what.find('\n')));
  }
  if (!answer.ok()) {
    const absl::Status status = answer.status();
    spdlog::info("{}", status.message());  // The driver reports it as an error.
    proto::Failure& failure = *answer.emplace().mutable_failure();
    failure.set_code(status.raw_code());
    failure.set_message(status.message());
  }
  report(*answer);
}

absl::StatusOr<proto::Report> Executor::Answer(const proto::Command& command, Reporter report) {
  const bool joined = workers_ != nullptr;
  const auto on_progress = [&](const proto::Progress& progress) {
    proto::Report message;
    *message.mutable_progress() = progress;
    report(message);
  };
  proto::Report answer;
  if (command.has_join() && !joined) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_joined(), Join(command.join()));
  } else if (command.has_load_data() && joined) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_data_info(), LoadData(command.load_data()));
  } else if (command.has_fit() && data_) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_fitted(),
                          Fit(command.fit(), *data_, resources(), Place(command.fit().training()),
                              link_, on_progress));
    spdlog::info("trained {} steps in {:.1f} s", answer.fitted().steps(),
                 answer.fitted().seconds());
  } else if (command.has_evaluate() && data_) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_evaluated(),
                          Evaluate(command.evaluate(), *data_, resources(),
                                   Place(command.evaluate().training()).hosted()));
  } else if (command.has_predict() && data_) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_predicted(),
                          Predict(command.predict(), *data_, resources(),
                                  Place(command.predict().model().training()).hosted()));
  } else if (command.has_explain() && joined) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_explained(), Explain(command.explain(), resources()));
  } else if (command.has_probe() && joined) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_probed(),
                          Probe(command.probe(), rank_, executors_, link_));
  } else if (command.has_place_files()) {
    data_.reset();  // They may replace it.
    ABSL_RETURN_IF_ERROR(PlaceFiles(command.place_files(), "."));
    answer.mutable_done();
  } else if (command.has_check_output()) {
    const proto::CheckOutput& check = command.check_output();
    ABSL_RETURN_IF_ERROR(CheckOutputFolder(check.uri(), check.overwrite()));
    answer.mutable_done();
  } else if (command.has_write_output()) {
    const proto::WriteOutput& write = command.write_output();
    ABSL_RETURN_IF_ERROR(WriteOutputFolder(write.uri(), write.overwrite(),
                                           {.model = write.model(),
                                            .metrics = write.metrics(),
                                            .summary = write.summary(),
                                            .graph = write.graph()}));
    answer.mutable_done();
  } else if (command.has_claim_destination()) {
    ABSL_RETURN_IF_ERROR(ClaimDestination(command.claim_destination()));
    answer.mutable_done();
  } else if (command.has_survey() && preparer_) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_surveyed(),
                          preparer_->Survey(command.survey(), on_progress));
  } else if (command.has_write_parts() && preparer_) {
    ABSL_RETURN_IF_ERROR(preparer_->WriteParts(command.write_parts(), on_progress));
    answer.mutable_done();
  } else if (command.has_publish()) {
    ABSL_RETURN_IF_ERROR(Publish(command.publish()));
    answer.mutable_done();
  } else {
    return absl::InternalError("the driver sent a command out of order");
  }
  return answer;
}

absl::StatusOr<proto::Joined> Executor::Join(const proto::Join& join) {
  rank_ = join.rank();
  executors_ = join.peers_size();
  isa_ = join.isa();
  PinLibraries(isa_);

  // Executors that see each other's processes were started together, and share their limits.
  const std::string& host = join.peers(rank_).host_id();
  const auto sharers_before = [&](int rank) {
    const auto peers = std::views::take(join.peers(), host.empty() ? 0 : rank);
    return static_cast<int>(std::ranges::count(peers, host, &proto::Peer::host_id));
  };
  const int sharers = std::max(sharers_before(executors_), 1);
  const Limits limits = ProcessLimits();
  const proto::ClusterSpec& cluster = join.cluster();
  memory_bytes_ = limits.memory_bytes / sharers;
  if (cluster.executor_memory_bytes() > 0) {
    memory_bytes_ = std::min(memory_bytes_, cluster.executor_memory_bytes());
  }
  memory_bytes_ -= std::min(kOwnBytes, memory_bytes_ / 2);
  const ThreadBudget budget = BudgetThreads(limits.cores, sharers, cluster.executor_cores());
  threads_ = budget.threads;
  preparer_.emplace(Share{.rank = rank_, .executors = executors_, .threads = threads_});
  const std::vector<int> cpus = ShareOfCpus(AllowedCpus(), sharers_before(rank_), sharers);
  ConfineProcess(cpus);
  workers_ = std::make_unique<Workers>(Workers::Options{.parts = cluster.executor_cores(),
                                                        .threads = budget.threads,
                                                        .spin = budget.spin,
                                                        .cpus = cpus});

  const proto::Peer& predecessor = join.peers((rank_ + executors_ - 1) % executors_);
  const proto::Peer& successor = join.peers((rank_ + 1) % executors_);
  if (executors_ > 1 && join.shared_memory()) {
    link_ = shared_memory_link_.get();
    ABSL_RETURN_IF_ERROR(shared_memory_link_->Connect(predecessor.inbox_path(),
                                                      successor.inbox_path(), budget.spin));
  } else if (executors_ > 1) {
    link_ = grpc_link_.get();
    ABSL_RETURN_IF_ERROR(
        grpc_link_->Connect(predecessor.ring_address(), successor.ring_address(), budget.spin));
  }
  spdlog::info("joined as rank {} of {} (threads: {}, instruction set: {})", rank_, executors_,
               budget.threads, absl::AsciiStrToLower(proto::Isa_Name(isa_)));
  proto::Joined joined;
  joined.set_threads(budget.threads);
  return joined;
}

absl::StatusOr<proto::DataInfo> Executor::LoadData(const proto::LoadData& command) {
  if (!data_ || command.spec().SerializeAsString() != data_spec_) {
    ABSL_RETURN_IF_ERROR(ReadData(command.spec()));
  }
  proto::DataInfo info = data_info_;
  for (std::string& note : NormalizationNotes(command.normalization(), *data_)) {
    info.add_notes(std::move(note));
  }
  return info;
}

absl::Status Executor::ReadData(const proto::DataSpec& spec) {
  data_.reset();
  const absl::Time start = absl::Now();
  ABSL_ASSIGN_OR_RETURN(LoadedData data,
                        podring::LoadData(spec, {.max_bytes = memory_bytes_, .threads = threads_}));
  proto::DataInfo info;
  *info.mutable_shape() = data.shape.ToProto();
  info.set_classes(data.classes);
  info.set_train_samples(data.train->size());
  info.set_test_samples(data.test->size());
  info.set_validation_samples(data.validation->size());
  info.set_target_size(data.target_size);
  info.mutable_class_names()->Add(data.class_names.begin(), data.class_names.end());
  info.set_floats(data.type == ValueType::kFloat);
  if (data.crc32c) info.set_crc32c(*data.crc32c);
  info.set_streamed(!data.train->held());
  info.set_seconds(absl::ToDoubleSeconds(absl::Now() - start));
  info.mutable_notes()->Add(data.notes.begin(), data.notes.end());
  spdlog::info("loaded {} training and {} test samples from {}", info.train_samples(),
               info.test_samples(), spec.uri());
  data_ = std::move(data);
  data_spec_ = spec.SerializeAsString();
  data_info_ = std::move(info);
  return absl::OkStatus();
}

Resources Executor::resources() const {
  const int64_t held_bytes = data_ ? data_->held_bytes : 0;
  return {.workers = *workers_, .isa = isa_, .memory_bytes = memory_bytes_ - held_bytes};
}

Placement Executor::Place(const proto::TrainingSpec& training) const {
  return {.rank = rank_, .executors = executors_, .replicas = training.replicas()};
}

}  // namespace podring

#include "executor/executor.h"

#include <absl/status/status_macros.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdlib>
#include <exception>
#include <functional>
#include <new>
#include <utility>

#include "common/isa_name.h"
#include "common/os/steady_clock.h"
#include "common/text/lines.h"
#include "data/prepare/publish.h"
#include "data/tables/census.h"
#include "data/tables/stored_rows.h"
#include "executor/collective/grpc/port.h"
#include "executor/collective/probe.h"
#include "executor/collective/shared_memory_port.h"
#include "executor/engine/isa.h"
#include "executor/engine/kernels/peak.h"
#include "executor/training/evaluate.h"
#include "executor/training/explain.h"
#include "executor/training/model_trainer.h"
#include "executor/working_folder.h"
#include "models/files/checkpoint_folder.h"
#include "models/files/output_folder.h"
#include "storage/storage.h"

namespace podring {
namespace {

Range HostedIn(const proto::Command& command, const proto::TrainingSpec& training) {
  return Range{.end = training.replicas()}.Part(command.rank(), command.executors());
}

[[noreturn]] void Die() {
  std::raise(SIGKILL);
  std::_Exit(128 + SIGKILL);  // A container's first process is immune to its own signals.
}

}  // namespace

// A pod shares neither memory nor limits, though its host id may say so: under hostPID, in a
// sandbox that makes the id up, or when its namespace has the number of one that has ended.
Executor::Executor(Options options, DriverStream& driver)
    : options_(std::move(options)),
      host_id_(options_.in_pod ? "" : SharedMemoryHostId()),
      driver_(driver) {
  proto::Report report;
  proto::Hello& hello = *report.mutable_hello();
  hello.set_executor_id(options_.id);
  hello.set_version(PODRING_VERSION);
  hello.set_best_isa(options_.best_isa);
  hello.set_host_id(host_id_);
  hello.set_cpu(CpuModel());
  hello.set_libraries("LibTorch " PODRING_TORCH_VERSION ", oneDNN " + OneDnnVersion());
  driver_.Send(std::move(report));
}

absl::Time Executor::Now() { return SteadyNow(); }

void Executor::Send(proto::Report report) {
  report.set_serial(serial_);
  driver_.Send(std::move(report));
}

void Executor::Warn(const std::string& warning) {
  proto::Report report;
  report.set_warning(warning);
  Send(std::move(report));
}

absl::StatusOr<std::unique_ptr<Port>> Executor::OpenPort(int64_t generation, bool shared_memory) {
  if (shared_memory) return OpenSharedMemoryPort(generation);
  return OpenGrpcPort({.host = options_.host,
                       .port = options_.port,
                       .credentials = options_.credentials,
                       .generation = generation,
                       .timeout = timeout_});
}

bool Executor::TakeHostShare(int rank, int executors) {
  host_share_->Move(rank, executors);
  spdlog::info("joined as rank {} of {} (threads: {})", rank, executors,
               host_share_->budget().threads);
  return host_share_->budget().spin;
}

void Executor::Handle(const proto::Command& command) {
  serial_ = command.serial();
  absl::StatusOr<proto::Report> answer;
  try {
    answer = Answer(command);
  } catch (const std::bad_alloc&) {
    answer = absl::ResourceExhaustedError("out of memory; lower --batch-size");
  } catch (const std::exception& error) {
    // LibTorch appends a stack trace.
    answer = absl::InternalError(FirstLine(error.what()));
  }
  // The driver reports it as an error.
  if (!answer.ok()) spdlog::info("{}", answer.status().message());
  Send(ReportOf(std::move(answer)));
}

absl::StatusOr<proto::Report> Executor::Answer(const proto::Command& command) {
  const auto on_progress = [&](const proto::Progress& progress) {
    proto::Report message;
    *message.mutable_progress() = progress;
    Send(std::move(message));
  };
  proto::Report answer;
  answer.mutable_done();
  if (command.has_setup()) {
    if (!host_share_) host_share_.emplace(command.setup(), /*shares_host=*/!host_id_.empty());
    timeout_ = absl::Seconds(command.setup().cluster().executor_timeout_seconds());
    first_executors_ = command.setup().cluster().num_executors();
    answer.mutable_settled()->set_threads(host_share_->budget().threads);
    return answer;
  }
  if (!host_share_) return absl::InternalError("the driver sent a command before Setup");
  if (command.has_die()) Die();
  if (GroupMember::Handles(command)) return member_.Answer(command);

  member_.Hold(nullptr);
  if (command.has_rest()) return answer;
  if (command.has_hold_weights() || command.has_fit()) weights_ = command.hold_weights();
  if (command.has_hold_weights()) return answer;
  if (command.has_isa()) {
    absl::StatusOr<proto::Report> computed = Compute(command);
    const bool cramped =
        LacksMemory(computed.status()) ||
        (computed.ok() && computed->has_prepared() &&
         computed->prepared().most_replicas() < command.fit().training().replicas());
    if (!cramped || !cache_.DropIdle()) return computed;
    member_.Hold(nullptr);
    return Compute(command);
  }
  const Share share = {.rank = command.rank(),
                       .executors = command.executors(),
                       .threads = host_share_->budget().threads};
  if (command.has_load_data()) {
    const LoadOptions options = {.max_bytes = host_share_->memory_bytes(),
                                 .threads = host_share_->budget().threads};
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_data_info(), cache_.Load(command.load_data(), options));
  } else if (command.has_survey_table()) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_table_census(),
                          TakeCensus(command.survey_table(), share));
  } else if (command.has_read_columns()) {
    ABSL_ASSIGN_OR_RETURN(const absl::Cord columns, ReadColumns(command.read_columns()));
    answer.set_columns(columns);
  } else if (command.has_find_checkpoints()) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_checkpoints(),
                          FindCheckpoints(command.find_checkpoints().dir()));
  } else if (command.has_probe() && member_.group()) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_probed(), Probe(command.probe(), *member_.group()));
  } else if (command.has_measure()) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_measured(), Measure(command.measure()));
  } else if (command.has_write_file()) {
    const proto::WriteFile& write = command.write_file();
    ABSL_RETURN_IF_ERROR(storage::WriteFile(write.uri(), write.contents()));
  } else if (command.has_place_files()) {
    ABSL_RETURN_IF_ERROR(PlaceFiles(command.place_files(), "."));
  } else if (command.has_check_output()) {
    const proto::CheckOutput& check = command.check_output();
    ABSL_RETURN_IF_ERROR(CheckOutputFolder(check.uri(), check.overwrite(), check.shared()));
  } else if (command.has_survey_output()) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_output_survey(),
                          SurveyOutputFolder(command.survey_output().uri()));
  } else if (command.has_remove_unfinished()) {
    ABSL_RETURN_IF_ERROR(RemoveUnfinished(command.remove_unfinished()));
  } else if (command.has_write_output()) {
    const proto::WriteOutput& write = command.write_output();
    ABSL_RETURN_IF_ERROR(WriteOutputFolder(
        write.uri(), /*overwrite=*/true,
        {.model = write.tensors().Subcord(0, write.model_bytes()),
         .optimizer = write.tensors().Subcord(write.model_bytes(), write.tensors().size()),
         .metrics = absl::Cord(write.metrics()),
         .summary = absl::Cord(write.summary()),
         .graph = absl::Cord(write.graph()),
         .page = absl::Cord(write.page()),
         .events = absl::Cord(write.events()),
         .trace = absl::Cord(write.trace())}));
  } else if (command.has_claim_destination()) {
    ABSL_RETURN_IF_ERROR(ClaimDestination(command.claim_destination()));
  } else if (command.has_survey()) {
    preparer_.emplace(share);
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_surveyed(),
                          preparer_->Survey(command.survey(), on_progress));
  } else if (command.has_write_parts() && preparer_) {
    ABSL_RETURN_IF_ERROR(preparer_->WriteParts(command.write_parts(), on_progress));
  } else if (command.has_publish()) {
    ABSL_RETURN_IF_ERROR(Publish(command.publish()));
  } else {
    return OutOfOrder();
  }
  return answer;
}

absl::StatusOr<proto::Report> Executor::Compute(const proto::Command& command) {
  if (!isa_) {
    PinLibraries(isa_.emplace(command.isa()));
    spdlog::info("computing with {}", IsaName(*isa_));
  }
  const LoadedData* data = cache_.get();
  proto::Report answer;
  if (command.has_explain()) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_explained(), Explain(command.explain(), resources()));
  } else if (command.measure().has_peak()) {
    answer.mutable_measured()->set_peak_flops(PeakFlops(*isa_));
  } else if (command.has_fit() && data != nullptr) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_prepared(), Prepare(command.fit()));
  } else if (command.has_evaluate() && data != nullptr) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_tally(),
                          Evaluate(command.evaluate(), weights_, *data, resources(),
                                   HostedIn(command, command.evaluate().training())));
  } else if (command.has_predict() && data != nullptr) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_predicted(),
                          Predict(command.predict(), weights_, *data, resources(),
                                  HostedIn(command, command.predict().model().training())));
  } else {
    return OutOfOrder();
  }
  return answer;
}

absl::StatusOr<std::unique_ptr<Trainer>> Executor::NewTrainer(const proto::Fit& fit) {
  // One that joins later need not take a full share.
  const auto hosted = static_cast<int>(
      options_.id < first_executors_ ? CeilDiv(fit.training().replicas(), first_executors_) : 1);
  for (bool made_room = false;; made_room = true) {
    absl::StatusOr<std::unique_ptr<Trainer>> trainer =
        NewModelTrainer(fit, *cache_.get(), resources(), hosted);
    if (trainer.ok() && made_room && options_.id == 0) {
      Warn(
          "the data is read again as it is needed, to leave room for the model; more "
          "--executor-memory would be faster");
    }
    // The data was loaded before the model's size was known.
    if (!LacksMemory(trainer.status()) || !cache_.MakeRoom()) return trainer;
  }
}

absl::StatusOr<proto::Prepared> Executor::Prepare(const proto::Fit& fit) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Trainer> trainer, NewTrainer(fit));
  proto::Prepared prepared;
  prepared.set_most_replicas(trainer->most_replicas());
  // One executor speaks for all, since the driver warns if their CPUs differ.
  if (options_.id == 0 && fit.training().precision() == proto::TrainingSpec::BF16 &&
      !MultipliesBf16()) {
    Warn("without AMX or AVX-512 BF16, --precision bf16 cannot be faster; training in float32");
  }
  std::unique_ptr<CheckpointStore> store;
  if (fit.writes_checkpoints()) {
    store = std::make_unique<CheckpointFolder>(fit.checkpoints(), fit.header().lineage(),
                                               std::bind_front(&Executor::Warn, this));
  }
  member_.Hold(std::make_unique<TrainingLoop>(fit, options_.id, std::move(trainer),
                                              std::move(store), static_cast<ExecutorEnv&>(*this)));
  return prepared;
}

absl::StatusOr<proto::Measured> Executor::Measure(const proto::Measure& command) {
  proto::Measured measured;
  if (command.has_read()) {
    ABSL_ASSIGN_OR_RETURN(*measured.mutable_read(),
                          read_timer_.Read(command.read(), host_share_->budget().threads));
  } else if (command.has_evict()) {
    read_timer_.Evict();
  }
  for (const int64_t bytes : command.all_reduces().bytes()) {
    if (!member_.group()) return OutOfOrder();
    ABSL_ASSIGN_OR_RETURN(const double seconds, TimeAllReduce(*member_.group(), bytes));
    measured.add_all_reduce_seconds(seconds);
  }
  return measured;
}

Resources Executor::resources() {
  return {.workers = host_share_->workers(),
          .isa = *isa_,
          .memory_bytes = host_share_->memory_bytes() - cache_.held_bytes()};
}

}  // namespace podring

#include <absl/time/clock.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "benchmarks/crowd/crowd.h"
#include "common/os/open_files.h"
#include "common/os/steady_clock.h"
#include "common/rpc/rpc.h"
#include "executor/collective/shared_memory_port.h"
#include "executor/recovery/group_member.h"
#include "proto/control.grpc.pb.h"
#include "tests/simulation/toy_trainer.h"

namespace podring::crowd {
namespace {

constexpr absl::Duration kPassTime = absl::Milliseconds(10);

struct Setting {
  std::string driver_address;
  std::string credentials;
  int executors = 0;
  Tally& tally;
};

// In place of executor/executor.h.
class LightExecutor final : ExecutorEnv {
 public:
  LightExecutor(int id, const Setting& setting) : id_(id), setting_(setting) {}

  // It falls silent, and its stream breaks.
  void Kill() { call_.TryCancel(); }

 private:
  void Run() {
    stream_ = proto::Driver::NewStub(Dial(setting_.driver_address, setting_.credentials,
                                          absl::Seconds(kDriverSilenceSeconds)))
                  ->Attach(&call_);
    proto::Report report;
    report.mutable_hello()->set_executor_id(id_);
    report.mutable_hello()->set_version(PODRING_VERSION);
    report.mutable_hello()->set_host_id(SharedMemoryHostId());
    Send(std::move(report));
    const std::jthread reader([this] {
      for (proto::Command command; stream_->Read(&command);) Push(std::exchange(command, {}));
      Push(std::nullopt);
    });
    while (const std::optional<proto::Command> command = Pop()) {
      serial_ = command->serial();
      Send(Answer(*command));
    }
  }

  void Push(std::optional<proto::Command> command) {
    if (command && command->has_join()) ++setting_.tally.joins;
    const std::scoped_lock lock(mutex_);
    commands_.push_back(std::move(command));
    pushed_.notify_one();
  }

  std::optional<proto::Command> Pop() {
    std::unique_lock lock(mutex_);
    pushed_.wait(lock, [this] { return !commands_.empty(); });
    std::optional<proto::Command> command = std::move(commands_.front());
    commands_.pop_front();
    return command;
  }

  proto::Report Answer(const proto::Command& command) {
    proto::Report answer;
    has_stepped_ = false;
    if (command.has_setup()) {
      answer.mutable_settled()->set_threads(1);
    } else if (command.has_load_data()) {
      answer.mutable_data_info()->set_train_samples(job_.samples);
    } else if (command.has_fit()) {
      Prepare(command.fit());
      answer.mutable_prepared()->set_most_replicas(job_.training.replicas());
    } else {
      return ReportOf(member_.Answer(command));
    }
    return answer;
  }

  void Prepare(const proto::Fit& fit) {
    job_.training = fit.training();
    const auto pass = [] {
      absl::SleepFor(kPassTime);
      return kPassTime;
    };
    const auto committed = [this](int64_t /*steps*/, uint32_t /*crc32c*/) {
      if (!std::exchange(has_stepped_, true)) ++setting_.tally.first_steps;
    };
    auto trainer = std::make_unique<simulation::ToyTrainer>(
        job_, simulation::ToyTrainer::Hooks{.pass = pass, .committed = committed});
    member_.Hold(std::make_unique<TrainingLoop>(fit, id_, std::move(trainer), nullptr,
                                                static_cast<ExecutorEnv&>(*this)));
  }

  absl::Time Now() override { return SteadyNow(); }
  bool TakeHostShare(int /*rank*/, int /*executors*/) override { return false; }

  void Send(proto::Report report) override {
    report.set_serial(serial_);
    stream_->Write(report);
  }

  bool CommandWaits() override {
    const std::scoped_lock lock(mutex_);
    return !commands_.empty();
  }

  // At the usual period, a thousand executors would fill the machine with their waking alone.
  absl::Duration poll_period() const override {
    return std::max(ExecutorEnv::poll_period(), setting_.executors * absl::Microseconds(50));
  }

  absl::StatusOr<std::unique_ptr<Port>> OpenPort(int64_t generation,
                                                 bool /*shared_memory*/) override {
    return OpenSharedMemoryPort(generation);
  }

  const int id_;
  const Setting& setting_;
  simulation::Scenario job_ = {.samples = 1'000'000'000};
  GroupMember member_{*this};
  int64_t serial_ = 0;
  bool has_stepped_ = false;  // Under the command in hand.

  grpc::ClientContext call_;
  std::unique_ptr<grpc::ClientReaderWriter<proto::Report, proto::Command>> stream_;
  std::mutex mutex_;
  std::condition_variable pushed_;
  std::deque<std::optional<proto::Command>> commands_;  // An empty one is the stream's end.
  std::jthread thread_{[this] { Run(); }};
};

std::string ReceiveText(int socket) {
  std::array<char, 1 << 14> text{};
  return {text.data(),
          static_cast<size_t>(std::max<ssize_t>(recv(socket, text.data(), text.size(), 0), 0))};
}

}  // namespace

void RunExecutors(int executors, int socket, Tally& tally) {
  RaiseOpenFileLimit();
  const Setting setting = {.driver_address = ReceiveText(socket),
                           .credentials = ReceiveText(socket),
                           .executors = executors,
                           .tally = tally};
  std::map<int, LightExecutor> crowd;
  for (Wish wish; recv(socket, &wish, sizeof(wish), 0) == sizeof(wish);) {
    if (wish.kind == Wish::Kind::kLaunch) {
      crowd.try_emplace(wish.executor, wish.executor, setting);
    } else {
      crowd.at(wish.executor).Kill();
    }
  }
}

}  // namespace podring::crowd

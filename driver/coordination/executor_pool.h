#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <spdlog/common.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "driver/coordination/cluster.h"
#include "driver/coordination/control_channel.h"
#include "driver/coordination/observer.h"
#include "driver/coordination/slots.h"

namespace podring {

// Keeps a job's slots filled with executors that are ready: attached, and through with the setup
// commands, which every executor must have had. It replaces those that end and sets up the
// replacements, while its caller works with the others.
//
// It acts only within its waits, and any of them may change who is ready. An error from one is the
// job's, with its root cause.
class ExecutorPool {
 public:
  static constexpr int kUploads = 8;
  // In the order in which they are given. kUpload is the first of kUploads.
  enum SetupStep {
    kSetup,
    kFiles,
    kUpload,
    kWeights = kUpload + kUploads,
    kData,
    kModel,
    kSetupSteps
  };

  struct Received {
    int executor = 0;
    proto::Report report;
  };
  using Answers = std::map<int, proto::Report>;
  using Check = std::function<absl::Status(const Received&)>;

  ExecutorPool(ControlChannel& channel, Cluster& cluster, const proto::ClusterSpec& spec,
               absl::Duration startup_timeout);

  const proto::ClusterSpec& spec() const { return spec_; }
  absl::Duration startup_timeout() const { return startup_timeout_; }
  absl::Time Now() const { return channel_.Now(); }
  std::string Describe(int executor) const { return cluster_.Describe(executor); }

  // Null for none.
  void SetObserver(Observer* observer) { observer_ = observer; }
  // Logs the text, and tells the observer of it.
  void Announce(spdlog::level::level_enum level, const std::string& text,
                Observer::Incident kind = Observer::Incident::kChange) const;
  // By id, and as if none had replicas. Those that are gone are left out.
  std::map<int, ExecutorView> Views() const;

  // Replaces the step's command. `check` may object to an answer.
  void SetSetupCommand(SetupStep step, const proto::Command& command, Check check = nullptr);
  void ClearSetupCommand(SetupStep step);

  // For work that only the present executors can finish: from now on, a loss is an error.
  void Freeze() { frozen_ = true; }
  bool frozen() const { return frozen_; }
  // The job fails once it can no longer have `least`.
  void SetBounds(Cluster::Bounds bounds);
  Cluster::Bounds bounds() const { return bounds_; }
  int usable_slots() const { return slots_.usable(); }

  // The best that all executors have, up to `cap`. The first call decides, and later executors
  // that lack it are turned away.
  proto::Isa PinIsa(proto::Isa cap = proto::Isa_MAX);

  // Oldest first.
  std::vector<int> Ready() const;
  bool IsReady(int executor) const;
  // A ready executor that has lost its slot, and waits for Release. That happens only while there
  // is a kModel, since it may then hold a state of training that nobody else has.
  bool IsLeaving(int executor) const { return !slots_.Of(executor); }
  // Whether it left on `podring scale`.
  bool WasScaledAway(int executor) const { return scaled_away_.contains(executor); }
  bool ExpectsMore() const;
  // Whether an executor that has been ready has yet to answer a setup command.
  bool AnyBusy() const;
  bool ShareMemory(std::span<const int> executors) const;
  // Takes the port of each member of a new group, and writes the group's nodes and ports to `join`.
  // Returns the members by rank, with those of each node next to each other.
  std::vector<int> AssignRanks(const std::map<int, std::string>& ports, proto::Join& join) const;
  // Of a ready executor.
  const proto::Report& AnswerTo(SetupStep step, int executor) const;
  const std::string& CpuOf(int executor) const { return executors_.at(executor).hello.cpu(); }

  // Handles at most one event. Returns it if it is a report from a ready executor.
  absl::StatusOr<std::optional<Received>> Await(absl::Time deadline);

  // Handles the events that have come, without waiting. It passes over reports, and over a
  // cancellation, which is of work that has ended.
  absl::Status Tend();

  // Waits for the fewest executors that the job may have, and for all that were launched at its
  // start or have been ready before, unless they are lost.
  absl::Status AwaitQuorum();

  // Sends to ready executors, and returns the command's serial. Each learns its place in the list,
  // and whatever `customize` adds for that place.
  int64_t Broadcast(std::span<const int> executors, const proto::Command& command,
                    const std::function<void(int rank, proto::Command&)>& customize = nullptr);
  int64_t BroadcastJoin(std::span<const int> by_rank, const proto::Command& command);

  // Waits for their answers of this kind. There is none from those who are lost or late.
  // Other reports go to `on_other`.
  absl::StatusOr<Answers> Collect(std::span<const int> executors, int64_t serial,
                                  proto::Report::KindCase kind, absl::Time deadline,
                                  const Check& on_other = nullptr);

  // They have done useful work, which renews their slots' budgets.
  void Credit(std::span<const int> executors);
  void Release(int executor);
  // Replaces an executor that is alive but of no use. That counts as a crash.
  absl::Status Evict(int executor, const absl::Status& cause);

 private:
  struct SetupCommand {
    int64_t version = 0;  // 0 if there is none.
    OutgoingCommand command;
    Check check;
    bool accepted = false;  // Whether any executor has carried it out.
  };

  struct Executor {
    // One that is gone has been dismissed or has lost its connection, and its exit is awaited.
    enum class State { kStarting, kAttached, kGone };
    struct SetupReply {
      int64_t version = 0;
      proto::Report answer;
    };

    State state = State::kStarting;
    absl::Time deadline;   // To attach, or to exit.
    bool awaited = false;  // By AwaitQuorum.
    proto::Hello hello;
    int64_t resident_bytes = 0;
    std::array<SetupReply, kSetupSteps> replies;
    std::optional<SetupStep> pending;  // The step whose reply is to come.
    int64_t serial = 0;                // Of its last command.
  };

  std::optional<SetupStep> NextSetupStep(const Executor& executor) const;
  bool HoldsUpQuorum(int id) const;
  void ScheduleTimers();
  absl::Status FireTimers();
  void FillSlots();
  absl::Status OnDeadline(int id);
  void SendNextSetup(int id);

  absl::StatusOr<std::optional<Received>> Handle(Event event);
  absl::StatusOr<std::optional<Received>> OnReport(Received received);
  absl::Status OnHello(int id, const proto::Hello& hello);
  absl::Status OnSetupReply(const Received& received);
  absl::Status OnLeaving(int id);
  void Scale(int executors);

  absl::Status OnExit(int id, const Event::Exited& exit);
  absl::Status Vacate(int id, const Event::Exited& exit);
  absl::Status FailureOf(const Received& received) const;

  ControlChannel& channel_;
  Cluster& cluster_;
  const proto::ClusterSpec spec_;
  const absl::Duration startup_timeout_;
  Cluster::Bounds bounds_;
  bool frozen_ = false;
  Observer* observer_ = nullptr;

  Slots slots_;
  std::map<int, Executor> executors_;
  absl::Time next_timer_;  // It may be early, so that most events need not move it.
  std::set<int> scaled_away_;
  int next_id_ = 0;
  int64_t last_serial_ = 0;
  std::array<SetupCommand, kSetupSteps> setup_commands_;
  std::optional<proto::Isa> isa_;
  std::set<std::string> cpus_;
};

}  // namespace podring

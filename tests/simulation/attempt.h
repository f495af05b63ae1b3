#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "driver/coordination/cluster.h"
#include "driver/coordination/control_channel.h"
#include "driver/coordination/supervisor.h"
#include "models/files/checkpoint.h"
#include "tests/simulation/process.h"
#include "tests/simulation/world.h"

namespace podring::simulation {

// What outlives a driver.
struct World {
  void Violate(std::string what) { history.violations.push_back(std::move(what)); }

  const Scenario& scenario;
  const History* quiet;
  Dice dice;
  Scheduler scheduler;
  History history;
  std::map<int64_t, std::string> checkpoints;  // By step.
  int64_t furthest = 0;                        // The steps of any commit.
  int faults_left = 0;
  int evictions_left = 2;  // A third in a row would rightly end the job.
  absl::Time last_fault = absl::InfinitePast();
};

// One run of the command: a driver's view of the network and the cluster, and its executors.
class Attempt final : public ControlChannel, public Cluster {
 public:
  explicit Attempt(World& world) : world_(world) {}

  // On the driver's task.
  absl::StatusOr<proto::Fitted> Drive(Scheduler::Task& task);
  bool was_interrupted() const { return interrupted_; }
  // Ends the driver and all executors at once.
  void Abandon();

  absl::Time Now() override { return world_.scheduler.now(); }
  std::optional<Event> Await(absl::Time deadline) override;
  void Send(int executor, const OutgoingCommand& outgoing) override;
  void Dismiss(int executor) override;

  absl::Status Open(const AttachInfo& /*invitation*/, Listener /*listener*/) override {
    return absl::OkStatus();
  }
  void Launch(int executor) override;
  void Remove(int executor) override;
  void OfferScaling(Bounds /*bounds*/) override {}
  absl::Status ExplainAbsence(int executor) override {
    return absl::DeadlineExceededError(Describe(executor) + " did not start");
  }
  std::string NodeOf(int executor) const override;
  absl::Duration exit_latency() const override { return absl::Seconds(2); }
  void Stop() override;

 private:
  friend class SimulatedExecutor;

  absl::Duration Latency() {
    return absl::Seconds(world_.scenario.latency_seconds * world_.dice.Unit());
  }
  void Post(absl::Time arrival, Event event);
  void Deliver(Process& process, const proto::Command& command);
  void Report(Process& process, const proto::Report& report);
  void Disconnect(Process& process, absl::Duration delay);
  void End(Process& process);
  void Record(std::string_view message);

  absl::StatusOr<proto::Decisions> Decide(const proto::Paused& paused, Training::Peek peek);

  void PassPoint(Process& process, Point point);
  bool Strike(Process& process, Fault fault);
  void MakeUnreachable(Process& process, absl::Duration length);
  void Terminate(Process& process);
  void CheckRoute(int rank, int node);
  void CheckCommit(Process& process, int64_t steps, uint32_t crc32c);

  World& world_;
  Scheduler::Task* driver_ = nullptr;
  Processes processes_;
  std::deque<Event> events_;
  std::set<int> group_;
  std::vector<int> route_;  // The nodes of the last group, by rank.
  int64_t decided_steps_ = 0;
  bool ring_has_a_gap_ = false;
  bool progressed_ = false;
  bool interrupted_ = false;
  bool driver_dead_ = false;
  bool duplicates_next_command_ = false;
};

// Takes a while to write, and holds each file to the quiet run.
std::unique_ptr<CheckpointStore> NewSimulatedStore(World& world, std::function<bool()> writer_lives,
                                                   std::function<void(absl::Duration)> sleep);

}  // namespace podring::simulation

#include "tests/simulation/attempt.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "executor/recovery/group_member.h"
#include "tests/simulation/toy_trainer.h"

namespace podring::simulation {

// In place of executor/executor.h.
class SimulatedExecutor final : ExecutorEnv {
 public:
  SimulatedExecutor(Attempt& attempt, Process& process)
      : attempt_(attempt),
        world_(attempt.world_),
        process_(process),
        machine_{.scheduler = world_.scheduler,
                 .scenario = world_.scenario,
                 .dice = world_.dice,
                 .processes = attempt.processes_,
                 .process = process,
                 .pass_point = [this](Point point) {
                   attempt_.PassPoint(process_, point);
                   machine_.SitOutPause();
                 }} {}

  void Run() {
    machine_.Sleep(world_.dice.Seconds(0.01, 3));
    proto::Report hello;
    hello.mutable_hello()->set_executor_id(process_.id);
    hello.mutable_hello()->set_host_id(world_.scenario.shared_memory ? "host" : "");
    attempt_.Report(process_, hello);
    while (process_.alive) {
      if (process_.commands.empty()) {
        machine_.Wait(absl::InfiniteFuture());
        continue;
      }
      const proto::Command command = std::move(process_.commands.front());
      process_.commands.pop_front();
      serial_ = command.serial();
      machine_.pass_point(kCommand);
      Send(Answer(command));
    }
  }

 private:
  absl::Time Now() override { return world_.scheduler.now(); }
  bool CommandWaits() override { return !process_.alive || !process_.commands.empty(); }
  absl::Duration poll_period() const override { return absl::Seconds(1); }
  bool TakeHostShare(int /*rank*/, int /*executors*/) override { return false; }

  absl::StatusOr<std::unique_ptr<Port>> OpenPort(int64_t generation,
                                                 bool /*shared_memory*/) override {
    return OpenSimulatedPort(machine_, generation);
  }

  void Send(proto::Report report) override {
    report.set_serial(serial_);
    machine_.pass_point(kBeforeReport);
    attempt_.Report(process_, report);
    machine_.pass_point(kAfterReport);
  }

  proto::Report Answer(const proto::Command& command) {
    proto::Report answer;
    if (command.has_setup()) {
      answer.mutable_settled()->set_threads(1);
    } else if (command.has_fit()) {
      machine_.Sleep(world_.dice.Seconds(0.01, 1));
      answer.mutable_prepared()->set_most_replicas(world_.scenario.training.replicas());
      member_.Hold(NewTrainingLoop(command.fit()));
    } else {
      return ReportOf(member_.Answer(command));
    }
    return answer;
  }

  std::unique_ptr<TrainingLoop> NewTrainingLoop(const proto::Fit& fit) {
    const auto pass = [this] {
      const absl::Time start = Now();
      machine_.pass_point(kPass);
      machine_.Sleep(world_.scenario.pass_time * process_.slowness * (1 + world_.dice.Unit() / 5));
      return Now() - start;
    };
    const auto committed = [this](int64_t steps, uint32_t crc32c) {
      attempt_.CheckCommit(process_, steps, crc32c);
    };
    auto trainer = std::make_unique<ToyTrainer>(
        world_.scenario, ToyTrainer::Hooks{.pass = pass, .committed = committed});
    process_.weights = trainer->arrays().front();
    std::unique_ptr<CheckpointStore> store;
    if (fit.writes_checkpoints()) {
      store = NewSimulatedStore(
          world_, [&process = process_] { return process.alive; },
          [this](absl::Duration time) {
            machine_.pass_point(kStore);
            machine_.Sleep(time);
          });
    }
    return std::make_unique<TrainingLoop>(fit, process_.id, std::move(trainer), std::move(store),
                                          static_cast<ExecutorEnv&>(*this));
  }

  Attempt& attempt_;
  World& world_;
  Process& process_;
  const Machine machine_;
  int64_t serial_ = 0;
  GroupMember member_{*this};
};

absl::StatusOr<proto::Fitted> Attempt::Drive(Scheduler::Task& task) {
  driver_ = &task;
  const Scenario& scenario = world_.scenario;
  Training training;
  proto::Fit& fit = *training.fit.mutable_fit();
  *fit.mutable_training() = scenario.training;
  *fit.mutable_checkpoints() = scenario.checkpoints;
  fit.set_writes_checkpoints(scenario.executors_write);
  if (!world_.checkpoints.empty()) {
    const proto::CheckpointHeader header =
        DecodeCheckpoint(absl::Cord(world_.checkpoints.rbegin()->second))->header;
    training.resumed = header.train_state().latest();
    training.decided = header.decisions();
  }
  *fit.mutable_pauses() = scenario.pauses;
  decided_steps_ = training.decided.through_steps();
  training.on_pause = std::bind_front(&Attempt::Decide, this);
  const std::unique_ptr<CheckpointStore> store = NewSimulatedStore(
      world_, [this] { return !driver_dead_; },
      [this](absl::Duration time) {
        for (const absl::Time end = Now() + time; Now() < end;) world_.scheduler.Wait(end);
      });
  if (!scenario.checkpoints.dir().empty() && !scenario.executors_write) training.store = &*store;
  world_.history.progress_reports.clear();
  training.on_progress_report = [&](const proto::ProgressReport& progress_report) {
    progressed_ = true;
    world_.history.progress_reports.push_back(progress_report);
  };

  training.on_salvage = [&](const Trained& salvaged) {
    if (salvaged.fitted.state().empty()) world_.Violate("a salvaged model has no weights");
  };

  ExecutorPool pool(*this, *this, scenario.cluster, absl::Minutes(2));
  pool.SetBounds(
      {.least = scenario.cluster.min_executors(), .most = scenario.cluster.max_executors()});
  ABSL_RETURN_IF_ERROR(pool.AwaitQuorum());
  ABSL_ASSIGN_OR_RETURN(const Trained trained, Supervise(pool, training));
  world_.history.recoveries += trained.recoveries;
  return trained.fitted;
}

// A callback whose decisions follow from the weights, so that any other weights change the result.
absl::StatusOr<proto::Decisions> Attempt::Decide(const proto::Paused& paused, Training::Peek peek) {
  const int64_t steps = paused.progress().steps();
  if (steps <= std::exchange(decided_steps_, steps))
    world_.Violate(absl::StrCat("the callback runs again for step ", steps));
  group_.clear();  // It stands still, so a loss can wait.
  progressed_ = true;
  for (const absl::Time end = Now() + world_.dice.Seconds(1e-3, 10); Now() < end;)
    world_.scheduler.Wait(end);
  ABSL_ASSIGN_OR_RETURN(const proto::Fitted state, peek());
  group_.clear();
  Dice dice(Crc32cOf(state.state()));
  proto::Decisions decided;
  if (dice.Chance(0.5)) {
    proto::RateChange& change = *decided.add_rate_changes();
    change.set_step(steps);
    change.add_rates(paused.rates(0) * dice.Spread(0.5, 1.5));
  }
  if (dice.Chance(0.05)) decided.set_stop_steps(steps);
  return decided;
}

void Attempt::Abandon() {
  driver_dead_ = true;
  world_.scheduler.Wake(*driver_, Now());
  for (Process& process : processes_) End(process);
}

std::optional<Event> Attempt::Await(absl::Time deadline) {
  if (std::exchange(ring_has_a_gap_, false) && !group_.empty() && !driver_dead_) {
    world_.Violate("the driver waits, and leaves a group that has lost an executor standing");
  }
  while (events_.empty() && !driver_dead_ && Now() < deadline) world_.scheduler.Wait(deadline);
  // This code has the driver return at once, and save nothing.
  if (driver_dead_) return Event{.what = Event::Abort{absl::DataLossError("the driver is dead")}};
  if (events_.empty()) return std::nullopt;
  Event event = std::move(events_.front());
  events_.pop_front();
  if (std::holds_alternative<Event::Disconnected>(event.what) ||
      std::holds_alternative<Event::Exited>(event.what)) {
    ring_has_a_gap_ = group_.contains(event.executor);
  }
  return event;
}

void Attempt::Send(int executor, const OutgoingCommand& outgoing) {
  Process& process = processes_.at(executor);
  proto::Command command;
  const std::string bytes = *outgoing.common + outgoing.own.SerializeAsString();
  if (!command.ParseFromString(bytes)) world_.Violate("a command cannot be parsed");
  if (command.has_join()) {
    group_.insert(executor);
    CheckRoute(command.join().rank(), process.node);
  }
  if (command.has_resume()) group_.insert(executor);
  if (command.has_halt() || command.has_peek()) group_.clear();
  if (driver_dead_ || !process.connected) return;
  Record(bytes);
  Deliver(process, command);
  if (std::exchange(duplicates_next_command_, false)) Deliver(process, command);
}

void Attempt::Deliver(Process& process, const proto::Command& command) {
  process.last_command =
      std::max({process.last_command, process.unreachable.until, Now() + Latency()});
  world_.scheduler.At(process.last_command, [this, &process, command] {
    process.commands.push_back(command);
    world_.scheduler.Wake(*process.task, Now());
  });
}

// One that is out of reach runs on for a moment after it wakes, before it learns of its end.
void Attempt::Dismiss(int executor) {
  group_.erase(executor);
  Process& process = processes_.at(executor);
  const absl::Time received = std::max({Now(), process.last_command, process.unreachable.until});
  world_.scheduler.At(received + world_.dice.Seconds(0.001, 1), [this, &process] { End(process); });
}

void Attempt::Launch(int executor) {
  if (executor != std::ssize(processes_)) world_.Violate("an executor's id is out of order");
  Process& process =
      processes_.emplace_back(Process{.id = executor,
                                      .node = world_.dice.Between(0, world_.scenario.nodes - 1),
                                      .alive = !driver_dead_});
  process.task =
      &world_.scheduler.Spawn([this, &process] { SimulatedExecutor(*this, process).Run(); });
}

void Attempt::Remove(int executor) {
  if (processes_.at(executor).unreachable.until <= Now()) End(processes_.at(executor));
}

std::string Attempt::NodeOf(int executor) const {
  const int node = processes_.at(executor).node;
  return node == 0 ? "" : absl::StrCat("node ", node);
}

void Attempt::Stop() {
  driver_dead_ = true;
  for (Process& process : processes_) {
    world_.scheduler.After(world_.dice.Seconds(0.001, 5), [this, &process] { End(process); });
  }
}

void Attempt::Post(absl::Time arrival, Event event) {
  world_.scheduler.At(arrival, [this, event = std::move(event)] {
    events_.push_back(event);
    world_.scheduler.Wake(*driver_, Now());
  });
}

// Reports arrive even after their stream has been given up, which no real one would allow.
void Attempt::Report(Process& process, const proto::Report& report) {
  if (!process.alive) return;
  Record(report.SerializeAsString());
  do {
    process.last_report =
        std::max({process.last_report, process.unreachable.until, Now() + Latency()});
    Post(process.last_report, {.executor = process.id, .what = report});
  } while (world_.dice.Chance(world_.scenario.duplicated_reports));
}

void Attempt::Disconnect(Process& process, absl::Duration delay) {
  if (!std::exchange(process.connected, false)) return;
  Post(Now() + delay, {.executor = process.id, .what = Event::Disconnected{}});
}

// The two pieces of news come in either order, and may overtake its last reports.
void Attempt::End(Process& process) {
  if (!std::exchange(process.alive, false)) return;
  world_.scheduler.Wake(*process.task, Now());
  Disconnect(process, Latency());
  Post(Now() + world_.dice.Seconds(1e-4, 3),
       {.executor = process.id,
        .what = Event::Exited{.cause = absl::UnavailableError(Describe(process.id) + " ended")}});
}

void Attempt::Record(std::string_view message) {
  uint64_t& trace = world_.history.trace;
  trace = trace * 1'000'003 + Crc32cOf(message) + absl::ToUnixNanos(Now());
}

void Attempt::CheckRoute(int rank, int node) {
  route_.resize(rank);
  if (node != 0 && std::ranges::count(route_, node) > 0 && route_.back() != node) {
    world_.Violate(absl::StrCat("the order of ranks comes back to node ", node, " at rank ", rank));
  }
  route_.push_back(node);
}

void Attempt::CheckCommit(Process& process, int64_t steps, uint32_t crc32c) {
  if (!process.alive) return;
  process.steps = steps;
  if (world_.quiet == nullptr) {
    world_.history.states[steps] = crc32c;
    return;
  }
  const auto quiet = world_.quiet->states.find(steps);
  if (world_.history.corrupted < 0 &&
      (quiet == world_.quiet->states.end() || quiet->second != crc32c)) {
    world_.Violate(absl::StrCat(Describe(process.id), " has left the quiet run at step ", steps));
  }
  if (process.harmed || driver_dead_) return;
  const auto is_well_ahead = [&](const Process& other) {
    return other.alive && !other.harmed && other.steps > steps + 1;
  };
  if (std::ranges::any_of(processes_, is_well_ahead)) {
    world_.Violate(absl::StrCat("step ", steps, " is repeated, though a survivor is well past it"));
  }
  world_.furthest = std::max(world_.furthest, steps);
  if (world_.scenario.gentle && steps < world_.furthest - 1) {
    world_.Violate(absl::StrCat("step ", steps, " is repeated after step ", world_.furthest,
                                ", though every fault gave notice"));
  }
}

}  // namespace podring::simulation

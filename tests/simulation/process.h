#pragma once

#include <absl/time/time.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "executor/collective/port.h"
#include "proto/control.pb.h"
#include "tests/simulation/scenario.h"
#include "tests/simulation/scheduler.h"

namespace podring::simulation {

// A span of time in which something does not work.
struct Outage {
  absl::Time from = absl::InfinitePast();
  absl::Time until = absl::InfinitePast();

  bool HasLasted(absl::Duration length, absl::Time now) const {
    return now < until && now - from >= length;
  }
};

// What a port receives.
struct Inbox {
  struct Parcel {
    absl::Time arrival;
    Frame::Header header;
    std::vector<float> values;
  };

  int64_t generation = 0;
  bool closed = false;
  std::map<int, std::deque<Parcel>> parcels;  // By the id of their sender.
};

// An executor's process, as the world outside it sees it.
struct Process {
  int id = 0;
  int node = 0;
  Scheduler::Task* task = nullptr;
  // A process that has died runs on to the end of its code, in no time and unheard.
  bool alive = true;
  bool harmed = false;  // By a fault that gives no notice.
  double slowness = 1;
  absl::Time paused_until = absl::InfinitePast();  // Its main thread.
  Outage unreachable;                              // For anyone.
  Outage isolated;                                 // For other executors.
  std::map<int, Outage> cuts;                      // For one of them.

  std::deque<proto::Command> commands;
  bool connected = true;   // As the driver's server sees it.
  absl::Time last_report;  // The arrivals on its stream, which keeps their order.
  absl::Time last_command;

  std::shared_ptr<Inbox> inbox;
  int64_t steps = 0;  // Of its last commit.
  std::span<float> weights;
};

using Processes = std::deque<Process>;  // By id.

// What a process's code runs on.
struct Machine {
  // A deadline does not end a pause.
  void Wait(absl::Time deadline) const {
    if (process.alive) scheduler.Wait(deadline);
    SitOutPause();
  }
  void SitOutPause() const {
    while (process.alive && scheduler.now() < process.paused_until) {
      scheduler.Wait(process.paused_until);
    }
  }
  void Sleep(absl::Duration duration) const {
    const absl::Time end = scheduler.now() + duration;
    while (process.alive && scheduler.now() < end) Wait(end);
  }

  Scheduler& scheduler;
  const Scenario& scenario;
  Dice& dice;
  Processes& processes;
  Process& process;
  std::function<void(Point)> pass_point;
};

std::unique_ptr<Port> OpenSimulatedPort(const Machine& machine, int64_t generation);

}  // namespace podring::simulation

#include <algorithm>

#include "tests/simulation/attempt.h"

namespace podring::simulation {

void Attempt::PassPoint(Process& process, Point point) {
  const Scenario& scenario = world_.scenario;
  if (world_.faults_left == 0 || !process.alive || driver_dead_) return;
  // Faults come in bursts, so that many strike during the recovery from another.
  const bool burst = Now() - world_.last_fault < 20 * absl::Seconds(scenario.latency_seconds);
  if (!world_.dice.Chance(scenario.rates[point] * (burst ? 3 : 1))) return;
  const Fault fault =
      scenario.faults[world_.dice.Between(0, static_cast<int>(scenario.faults.size()) - 1)];
  if (!Strike(process, fault)) return;
  --world_.faults_left;
  ++world_.history.faults[fault];
  world_.last_fault = Now();
}

// Returns whether the fault can happen here.
bool Attempt::Strike(Process& process, Fault fault) {
  const Scenario& scenario = world_.scenario;
  Dice& dice = world_.dice;
  const absl::Duration length = dice.Chance(0.2) ? absl::Hours(100) : dice.Seconds(0.05, 100);
  const Outage outage = {.from = Now(), .until = Now() + length};
  if (fault >= Fault::kGetStuck && fault < Fault::kCorrupt) {
    // Before the first step, a broken link is taken for a misconfigured network.
    const bool has_links = !scenario.shared_memory || fault == Fault::kGetStuck;
    if (!progressed_ || !has_links || world_.evictions_left == 0) return false;
    --world_.evictions_left;
  }
  switch (fault) {
    case Fault::kTerminate:
      Terminate(process);
      break;
    case Fault::kTerminateAll:
      for (Process& each : processes_) Terminate(each);
      break;
    case Fault::kScale:
      Post(Now(), {.what = Event::Scale{dice.Between(scenario.cluster.min_executors(),
                                                     scenario.cluster.max_executors())}});
      break;
    case Fault::kSlowDown:
      process.slowness = dice.Spread(1.2, 8);
      break;
    case Fault::kCancel:
      if (interrupted_ || (scenario.gentle && scenario.checkpoints.dir().empty())) return false;
      interrupted_ = true;
      Post(Now(), {.what = Event::Abort{absl::CancelledError("cancelled")}});
      break;
    case Fault::kKill:
      End(process);
      break;
    case Fault::kKillAll:
      for (Process& each : processes_) End(each);
      break;
    case Fault::kFreeze:
      process.paused_until = std::max(process.paused_until, outage.until);
      [[fallthrough]];
    case Fault::kPartition:
      MakeUnreachable(process, length);
      break;
    case Fault::kKillDriver:
      interrupted_ = driver_dead_ = true;
      world_.scheduler.Wake(*driver_, Now());
      break;
    case Fault::kGetStuck:
      // With nobody waiting for it, nothing tells it from a long step.
      process.harmed = true;
      process.paused_until =
          std::max(process.paused_until, Now() + std::min(length, absl::Minutes(10)));
      break;
    case Fault::kCutLink:
      for (Process& other : processes_) {
        if (&other == &process || !dice.Chance(0.5)) continue;
        process.cuts[other.id] = other.cuts[process.id] = outage;
      }
      break;
    case Fault::kCutAllLinks:
      process.isolated = outage;
      break;
    case Fault::kDuplicateCommand:
      duplicates_next_command_ = true;
      break;
    case Fault::kCorrupt:
      process.weights.front() += 1;
      world_.history.corrupted = process.id;
      break;
    case Fault::kCount:
      break;
  }
  return true;
}

void Attempt::MakeUnreachable(Process& process, absl::Duration length) {
  process.harmed = true;
  process.unreachable = {.from = Now(),
                         .until = std::max(process.unreachable.until, Now() + length)};
  const absl::Duration timeout = absl::Seconds(world_.scenario.cluster.executor_timeout_seconds());
  if (length < timeout) return;
  world_.scheduler.After(timeout, [this, &process] { Disconnect(process, absl::ZeroDuration()); });
}

void Attempt::Terminate(Process& process) {
  // One that has not attached has no handler yet.
  if (process.last_report == absl::UnixEpoch()) return End(process);
  proto::Report report;
  report.mutable_leaving();
  Report(process, report);
  world_.scheduler.After(absl::Seconds(25), [this, &process] { End(process); });
}

}  // namespace podring::simulation

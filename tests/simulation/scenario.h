// What a seed decides: a job, a network, and what may go wrong.
#pragma once

#include <absl/time/time.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "executor/collective/schedule.h"
#include "proto/control.pb.h"

namespace podring::simulation {

// The same draws with any standard library, which its distributions do not promise.
class Dice {
 public:
  explicit Dice(uint64_t seed) : bits_(seed) {}

  int Between(int least, int most) {
    return least + static_cast<int>(bits_() % (most - least + 1));
  }
  double Unit() { return std::ldexp(static_cast<double>(bits_() >> 11), -53); }
  bool Chance(double probability) { return Unit() < probability; }
  // Each order of magnitude is as likely.
  double Spread(double least, double most) { return least * std::pow(most / least, Unit()); }
  absl::Duration Seconds(double least, double most) { return absl::Seconds(Spread(least, most)); }

 private:
  std::mt19937_64 bits_;
};

// Where an executor may be when a fault strikes.
enum Point { kCommand, kBeforeReport, kAfterReport, kConnect, kFrame, kPass, kStore, kPoints };

enum class Fault {
  // These give notice, so they cost next to no work.
  kTerminate,
  kTerminateAll,
  kScale,
  kSlowDown,
  kCancel,  // And run the job again.
  // These do not.
  kKill,
  kKillAll,
  kFreeze,
  kPartition,
  kKillDriver,
  // These leave the executor connected to the driver.
  kGetStuck,
  kCutLink,
  kCutAllLinks,
  kDuplicateCommand,
  // This cannot be recovered from.
  kCorrupt,
  kCount,
};

struct Scenario {
  static Scenario OfSeed(uint64_t seed);

  // The same job on one executor, with no faults.
  Scenario Quiet() const;

  uint64_t seed = 0;
  proto::TrainingSpec training;
  proto::ClusterSpec cluster;
  proto::CheckpointSpec checkpoints;
  proto::Fit::Pauses pauses;
  bool executors_write = false;
  int64_t samples = 0;
  bool validates = false;
  int validation_batches = 1;  // For each replica.
  // Forced, since a gradient that takes the ring by its size is slow to simulate.
  std::optional<SumOrder> order;
  int64_t ballast_floats = 0;  // More gradient, whose chunks take turns among the executors.
  bool has_embeddings = false;

  absl::Duration pass_time;
  double latency_seconds = 0;  // At most.
  size_t frames_in_flight = 1;
  bool shared_memory = false;  // Such a link tells nothing of a peer's end.
  double duplicated_reports = 0;
  int nodes = 1;  // Each executor lands on any of them, and the first is unknown to the cluster.

  std::vector<Fault> faults;
  bool gentle = false;  // Whether all of them give notice.
  int fault_budget = 0;
  std::array<double, kPoints> rates{};
};

}  // namespace podring::simulation

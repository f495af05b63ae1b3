// The real executor pool, supervisor, training loops and group, on a simulated clock, network and
// cluster.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "tests/simulation/scenario.h"

namespace podring::simulation {

// All that an observer outside the job has seen.
struct History {
  absl::StatusOr<proto::Fitted> result = absl::UnknownError("it has not run");
  std::map<int64_t, uint32_t> states;  // The checksum of the weights and momentum after each step.
  std::vector<proto::ProgressReport> progress_reports;  // Those of the last driver.
  std::vector<std::string> violations;

  int corrupted = -1;  // The executor, if any.
  std::map<Fault, int> faults;
  int recoveries = 0;
  uint64_t trace = 0;  // A digest of every message and its time.
};

// `quiet` is the history of the scenario's quiet run, which every step and every checkpoint is held
// to. It is null for that run itself.
History Simulate(const Scenario& scenario, const History* quiet);

}  // namespace podring::simulation

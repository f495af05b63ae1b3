// Training for a benchmark, which keeps no weights.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "driver/coordination/coordinator.h"
#include "driver/session/fit_request.h"

namespace podring::bench {

// So that there are steps to time.
inline constexpr int64_t kLeastSteps = 4;

struct Trial {
  int executors = 1;  // With a replica each. Any others stand by.
  int batch_size = 1;
  int64_t steps = kLeastSteps;
  bool scored = false;  // On the test split, after each epoch.
  bool drill = false;   // Has an executor killed, once a quarter of the steps are done.
};

struct TrialRecord {
  Model model;
  proto::DataInfo data;
  Trained trained;
  std::vector<Progress> history;
  std::vector<double> wall_seconds;  // At each of those, since the executors were given the model.
  // In a drill: when the kill was ordered, when the next group was heard to have taken a step, and
  // when the group had all its executors again.
  std::optional<absl::Time> killed;
  std::optional<absl::Time> recovered;
  std::optional<absl::Time> replaced;
};

// It has no history if it is to be scored, and the model or the data has no accuracy to give.
absl::StatusOr<TrialRecord> RunTrial(Coordinator& coordinator, const FitRequest& request,
                                     const Trial& trial);

// The steps that take about that long, going by a few short trials.
absl::StatusOr<int64_t> StepsLasting(Coordinator& coordinator, const FitRequest& request,
                                     Trial trial, double seconds);

}  // namespace podring::bench

#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "driver/coordination/coordinator.h"
#include "driver/session/fit_request.h"

namespace podring::bench {

// Training for a benchmark, which keeps no weights.
struct Trial {
  int executors = 1;  // With a replica each. Any others stand by.
  int batch_size = 1;
  proto::Goal goal;  // An accuracy is on the test split.
  bool drill = false;
};

struct TrialRecord {
  Model model;
  proto::DataInfo data;
  Trained trained;
  std::vector<Progress> history;
  std::vector<double> wall_seconds;  // At each of those, since the executors were given the model.
};

// It has no history if its goal is an accuracy, and the model or the data has none to give.
absl::StatusOr<TrialRecord> RunTrial(Coordinator& coordinator, const FitRequest& request,
                                     const Trial& trial);

}  // namespace podring::bench

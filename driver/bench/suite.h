// Takes the measurements of `podring bench`, all on one group of executors.
#pragma once

#include <absl/status/statusor.h>

#include <set>
#include <string>
#include <vector>

#include "driver/bench/results.h"
#include "driver/clusters/launcher.h"
#include "driver/coordination/coordinator.h"
#include "driver/session/fit_request.h"
#include "podring/podring.h"

namespace podring::bench {

enum class Part { kRead, kAllReduce, kPeak, kTraining, kScaling, kAccuracy, kRecovery };

struct SuiteOptions {
  std::set<Part> parts = {Part::kRead,    Part::kAllReduce, Part::kPeak,    Part::kTraining,
                          Part::kScaling, Part::kAccuracy,  Part::kRecovery};
  FitOptions fit;  // Its model and batch size give way to the lists.
  // Accuracy, recovery and the verdict are of the first of each.
  std::vector<std::string> models = {"lenet", "mlp", "cnn", "resnet20"};
  std::vector<int> batch_sizes = {32, 256};
  int rounds = 3;
  double seconds = 1;  // Of one round of one training figure.
  double target_accuracy = 0.85;
};

struct SuiteRequest {
  SuiteOptions options;  // With the parts that others imply.
  ContextOptions context;
  proto::DataSpec reading;
  std::vector<FitRequest> models;  // Those that the parts need.
};

// Checks all that can be checked before any executor starts.
absl::StatusOr<SuiteRequest> MakeSuiteRequest(const Launcher& launcher, SuiteOptions options);

absl::StatusOr<Results> RunSuite(Coordinator& coordinator, const SuiteRequest& request);

}  // namespace podring::bench

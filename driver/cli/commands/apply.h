// `podring evaluate` and `podring predict`: they apply a trained model to a dataset.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "driver/cli/console/outcome.h"
#include "driver/clusters/launcher.h"
#include "driver/session/inference.h"
#include "podring/podring.h"

namespace podring {

struct ApplyCommand {
  Model::Purpose purpose = Model::Purpose::kScoring;  // Or kPrediction.
  ModelOptions model;
  EvaluateOptions run;
  std::string output;  // A file, or a folder of masks. The driver writes it.
  bool overwrite = false;
  std::vector<std::string> keep_columns;  // For prediction, like the next.
  bool probabilities = false;
};

struct ApplyRequest {
  ReadyModel model;
  Task task;
};

// With all that can be checked before any executor starts, but for the output's place.
absl::StatusOr<ApplyRequest> MakeApplyRequest(const Launcher& launcher,
                                              const ApplyCommand& command);

// No executor is left when it returns.
ExitCode Apply(Launcher launcher, const ApplyCommand& command);

}  // namespace podring

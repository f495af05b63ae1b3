#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "driver/session/session.h"

namespace podring {

// As the flags of `podring predict`.
struct PredictionOutput {
  std::string uri;
  std::vector<std::string> keep_columns;
  bool probabilities = false;
};

absl::Status CheckPredictionOutput(const ReadyModel& model, const Task& task,
                                   const PredictionOutput& output);

// Returns the number of samples. `advance` gets each further share of them that is done.
absl::StatusOr<int64_t> PredictToFile(Session& session, const ReadyModel& model, const Task& task,
                                      const PredictionOutput& output,
                                      absl::FunctionRef<void(double)> advance);

// As ReadColumns gives them. Empty if the samples are no image files.
absl::StatusOr<absl::Cord> ReadFileNames(Session& session, const Task& task, bool with_sizes);

}  // namespace podring

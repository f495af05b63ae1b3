#pragma once

#include <absl/status/statusor.h>

#include "executor/training/workspace.h"

namespace podring {

// Scores the shares of the test split that belong to the `hosted` replicas.
absl::StatusOr<proto::Tally> Evaluate(const proto::Evaluate& command, const absl::Cord& weights,
                                      const LoadedData& data, const Resources& resources,
                                      Range hosted);

// Runs the model on their shares of the command's run, so the ranks' answers follow each other.
absl::StatusOr<proto::Predicted> Predict(const proto::Predict& command, const absl::Cord& weights,
                                         const LoadedData& data, const Resources& resources,
                                         Range hosted);

}  // namespace podring

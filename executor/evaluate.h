#pragma once

#include <absl/status/statusor.h>

#include "executor/runner.h"

namespace podring {

// Scores the slices of the test split that belong to the `hosted` replicas.
absl::StatusOr<proto::Evaluated> Evaluate(const proto::Evaluate& command, const LoadedData& data,
                                          const Resources& resources, Range hosted);

}  // namespace podring

#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "driver/coordination/coordinator.h"
#include "podring/podring.h"

namespace podring {

// Runs the model on the examples of the loaded test split. None if it gives no plain forecast.
absl::StatusOr<std::vector<Evaluation::Forecast>> ForecastExamples(Coordinator& coordinator,
                                                                   const proto::Evaluate& model,
                                                                   const proto::DataInfo& data);

}  // namespace podring

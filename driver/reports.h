// The text of metrics.jsonl, summary.json and an evaluation's file. Later versions may add keys; a
// change to the meaning of one raises format_version.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <span>
#include <string>

#include "driver/fit.h"
#include "podring/podring.h"

namespace podring {

// A line of type "step" for each report, and one of type "epoch" for each finished epoch.
std::string MetricsJsonl(std::span<const Progress> history);

absl::StatusOr<std::string> SummaryJson(const FitRecord& record,
                                        const std::optional<Evaluation>& evaluation);

std::string EvaluationJson(const Evaluation& evaluation);

}  // namespace podring

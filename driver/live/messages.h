// Between the messages of proto/session.proto and the C++ API's structs.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <span>
#include <vector>

#include "driver/live/channel.h"
#include "podring/podring.h"

namespace podring::live {

DataOptions ReadingOf(const api::Data& data);
LossOptions LossOf(const api::Data& data);
std::optional<NormalizationOptions> NormalizationOf(const api::Data& data);
// Without the model and the metrics.
absl::StatusOr<FitOptions> OptionsOf(const api::Fit& call);

// The graph, with the call's recipe, schema and weights.
absl::StatusOr<proto::SavedModel> ModelOf(const api::Model& call, proto::SavedModel graph);

// The required ones, and the wanted ones that the model has.
std::vector<int> MetricsOf(const api::Metrics& call, const proto::LossSpec& loss,
                           const proto::Graph& graph);

api::Scores MessageOf(const Validation& scores);
api::Progress MessageOf(const Progress& progress);

}  // namespace podring::live

// Whether a model's output, its loss and a dataset's labels suit each other. The driver refuses
// what it can foresee; these checks keep the engine within its arrays whatever it is sent.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <optional>

#include "data/sampling/load.h"
#include "models/graph/model.h"
#include "proto/job.pb.h"

namespace podring {

// `model` is for training or scoring.
absl::Status CheckLoss(const Model& model, const proto::LossSpec& loss, const LoadedData& data);

// How many values of each sample's target the model's programs read, if they read it.
std::optional<int64_t> ProgramTargetSize(const Model& model);
absl::Status CheckProgramTargets(const Model& model, const proto::LossSpec& loss,
                                 const LoadedData& data);

}  // namespace podring

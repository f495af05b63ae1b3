// What a trained model's files hand on to the next job that uses them, unless a flag replaces it.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>

#include "driver/job/model_source.h"
#include "proto/job.pb.h"
#include "proto/model.pb.h"

namespace podring {

// Gives a trained model the loss, normalization and optimizer of its job. The schedule is left
// out, since it spans only that job. `saved` must have its weights already.
absl::Status RecordRecipe(const ModelSource& source, const proto::TrainingSpec& training,
                          proto::SavedModel& saved);

// The output folders of podring 0.1.0 name their optimizer only in summary.json.
absl::Status AddOptimizerFromSummary(const std::string& folder, proto::Recipe& recipe);

// Weights need the normalization that they were trained with, whatever model they are put in. It
// is in the metadata of their file, at `uri`, or else in the output folder that holds that file.
absl::Status TakeNormalizationOfWeights(const std::string& uri, ModelSource& source);

// A safetensors file, with the normalization in its metadata.
absl::StatusOr<absl::Cord> WithNormalization(const absl::Cord& weights,
                                             const proto::Normalization& normalization);

// The rest of the output folder whose weights file this is, if it is one's.
absl::StatusOr<std::optional<proto::SavedModel>> ModelBeside(const std::string& weights);

}  // namespace podring

#include "driver/job/carried_recipe.h"

#include <absl/status/status_macros.h>
#include <google/protobuf/json/json.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "models/files/output_folder.h"
#include "models/files/safetensors_format.h"
#include "models/files/saved_model.h"
#include "models/files/trained_model.h"
#include "storage/storage.h"
#include "storage/uri.h"

namespace podring {
namespace {

constexpr const char* kNormalizationKey = "podring_normalization";

proto::OptimizerSpec WithoutSchedule(proto::OptimizerSpec optimizer) {
  for (proto::ParameterGroup& group : *optimizer.mutable_groups()) {
    group.clear_rate_factors();
    group.clear_momenta();
    group.clear_rate_curve();
    group.clear_momentum_curve();
    group.clear_least_rate();
  }
  return optimizer;
}

}  // namespace

absl::Status RecordRecipe(const ModelSource& source, const proto::TrainingSpec& training,
                          proto::SavedModel& saved) {
  proto::Recipe& recipe = *saved.mutable_recipe();
  *recipe.mutable_loss() = training.loss();
  *recipe.mutable_normalization() = training.normalization();
  *recipe.mutable_optimizer() = WithoutSchedule(training.optimizer());
  recipe.set_sync_batch_norm(source.saved.recipe().sync_batch_norm());
  // The default needs no record: weights that say nothing get it.
  if (training.normalization().kind() == proto::Normalization::AUTO ||
      saved.graph().inputs_size() > 1)
    return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const absl::Cord weights,
                        WithNormalization(saved.weights(), training.normalization()));
  saved.set_weights(weights);
  return absl::OkStatus();
}

absl::Status AddOptimizerFromSummary(const std::string& folder, proto::Recipe& recipe) {
  if (recipe.has_optimizer()) return absl::OkStatus();
  const std::string file = storage::Join(folder, "summary.json");
  const absl::StatusOr<std::string> text = storage::ReadFile(file, kMaxModelFileBytes);
  if (absl::IsNotFound(text.status())) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(text.status());
  proto::Summary summary;
  if (google::protobuf::json::JsonStringToMessage(*text, &summary, {.ignore_unknown_fields = true})
          .ok()) {
    *recipe.mutable_optimizer() = WithoutSchedule(summary.spec().training().optimizer());
  } else {
    recipe.set_optimizer_fault("its summary.json, which names its optimizer, is damaged");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<proto::SavedModel>> ModelBeside(const std::string& weights) {
  if (weights.empty() || storage::Name(weights) != kWeightsFile) return std::nullopt;
  const std::string beside = storage::Join(storage::Parent(weights), kGraphFile);
  const absl::StatusOr<std::string> bytes = storage::ReadFile(beside, kMaxModelFileBytes);
  if (absl::IsNotFound(bytes.status())) return std::nullopt;
  ABSL_RETURN_IF_ERROR(bytes.status());
  absl::StatusOr<proto::SavedModel> saved = ParseSavedModel(*bytes);
  if (!saved.ok()) return storage::BadFile(beside, saved.status().message());
  // One with weights of its own is no part of an output folder.
  return saved->weights().empty() ? std::optional(*std::move(saved)) : std::nullopt;
}

absl::Status TakeNormalizationOfWeights(const std::string& uri, ModelSource& source) {
  ModelSource::WeightsFile& weights = *source.weights;
  const absl::StatusOr<safetensors::File> file = safetensors::Parse(weights.contents);
  if (!file.ok()) return storage::BadFile(weights.name, file.status().message());
  proto::Recipe& recipe = *source.saved.mutable_recipe();
  weights.from_podring =
      file->metadata.contains("podring_format_version") && source.saved.graph().inputs_size() <= 1;
  if (const auto entry = file->metadata.find(kNormalizationKey); entry != file->metadata.end()) {
    recipe.clear_normalization();
    if (google::protobuf::json::JsonStringToMessage(entry->second, recipe.mutable_normalization(),
                                                    {.ignore_unknown_fields = true})
            .ok()) {
      return absl::OkStatus();
    }
    return storage::BadFile(weights.name, "has a damaged normalization; copy it again");
  }

  ABSL_ASSIGN_OR_RETURN(const std::optional<proto::SavedModel> saved, ModelBeside(uri));
  if (!saved) return absl::OkStatus();
  *recipe.mutable_normalization() = saved->recipe().normalization();
  // Those of several inputs are in the schema.
  const auto names = [](const proto::Schema& schema) {
    return schema.inputs() | std::views::transform(&proto::Field::name);
  };
  if (source.saved.schema().inputs_size() > 1 &&
      std::ranges::equal(names(source.saved.schema()), names(saved->schema()))) {
    *source.saved.mutable_schema() = saved->schema();
  }
  weights.needs_folder = recipe.normalization().kind() != proto::Normalization::AUTO;
  return absl::OkStatus();
}

absl::StatusOr<absl::Cord> WithNormalization(const absl::Cord& weights,
                                             const proto::Normalization& normalization) {
  ABSL_ASSIGN_OR_RETURN(safetensors::File file, safetensors::Parse(weights));
  std::string text;
  ABSL_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(normalization, &text));
  file.metadata[kNormalizationKey] = text;
  return safetensors::Serialize(file);
}

}  // namespace podring

#include "executor/training/workspace.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <cstring>
#include <utility>

#include "models/graph/label_dims.h"

namespace podring {

absl::StatusOr<std::unique_ptr<Workspace>> Workspace::Create(const proto::Graph& graph,
                                                             const proto::TrainingSpec& training,
                                                             const LoadedData& data,
                                                             const Resources& resources) {
  if (training.replicas() < 1 || training.batch_size() < 1) {
    return absl::InternalError("the driver sent a job without replicas or a batch size");
  }
  ABSL_ASSIGN_OR_RETURN(Model model, Model::Create(graph));
  if (model.shape(0).size() != data.shape.size()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the model is for samples of %v, but the data has samples of %v; use data "
                        "of the kind that the model was made for",
                        model.shape(0), data.shape));
  }
  ABSL_RETURN_IF_ERROR(CheckAugmentation(training.augmentation(), data.shape));
  ABSL_ASSIGN_OR_RETURN(
      const std::optional<ImageMap> label_map,
      MapOfLabels(training.augmentation(), data.shape, LabelDims(model.graph(), training.loss())));
  proto::TrainingSpec resolved = training;
  ABSL_ASSIGN_OR_RETURN(*resolved.mutable_normalization(),
                        ResolveNormalization(training.normalization(), data));
  return std::unique_ptr<Workspace>(
      new Workspace(std::move(model), std::move(resolved), data, resources, label_map));
}

Workspace::Workspace(Model model, proto::TrainingSpec training, const LoadedData& data,
                     const Resources& resources, std::optional<ImageMap> label_map)
    : model_(std::move(model)),
      training_(std::move(training)),
      data_(data),
      resources_(resources),
      batcher_(data.shape, data.type, training_.normalization(), training_.augmentation(),
               label_map),
      state_(arena_.Allocate(model_.state_size())) {}

absl::Status Workspace::Load(const std::string& state, int64_t more_bytes) {
  if (spare_bytes() < more_bytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the model needs %d MiB on an executor that has %d MiB left after the data; lower "
        "--batch-size or raise --executor-memory",
        CeilDiv(arena_.allocated_bytes() + more_bytes, 1 << 20), resources_.memory_bytes >> 20));
  }
  if (state.size() != state_.size_bytes()) {
    return absl::InternalError("the driver sent a state that is not of the model's size");
  }
  std::memcpy(state_.data(), state.data(), state.size());
  return absl::OkStatus();
}

}  // namespace podring

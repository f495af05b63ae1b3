// Which of a job's labels lie over its image, and so have to move with it.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <vector>

#include "data/transforms/augmentation.h"
#include "models/graph/model.h"
#include "models/metrics/scoring.h"
#include "proto/job.pb.h"

namespace podring {

// The dims in which the loss takes each of a sample's labels. None unless labels are numbers.
inline std::vector<std::vector<int64_t>> LabelDims(const proto::Graph& graph,
                                                   const proto::LossSpec& loss) {
  if (loss.target() != proto::LossSpec::NUMBERS) return {};
  if (!graph.has_scoring()) return {PredictionDims(graph)};
  std::vector<std::vector<int64_t>> dims;
  for (const proto::Value& label : graph.labels()) dims.push_back(DimsOfSample(label));
  return dims;
}

// Of the inputs that are augmented: the first that is an image, and any others of that shape.
inline Shape AugmentedShape(const proto::Schema& schema) {
  for (const proto::Field& input : schema.inputs()) {
    if (input.pixels() && input.dims_size() == 3) return ShapeOfDims(input.dims());
  }
  return {.channels = static_cast<int>(CountOf(schema.inputs(0).dims()))};
}

// By label. INVALID_ARGUMENT if the augmentation does not suit the samples or the labels.
inline absl::StatusOr<std::vector<std::optional<ImageMap>>> LabelMaps(
    const proto::Graph& graph, const proto::TrainingSpec& training, const proto::Schema& schema) {
  const Shape image = AugmentedShape(schema);
  if (absl::Status status = CheckAugmentation(training.augmentation(), image); !status.ok())
    return status;
  std::vector<std::optional<ImageMap>> maps;
  for (const std::vector<int64_t>& dims : LabelDims(graph, training.loss())) {
    absl::StatusOr<std::optional<ImageMap>> map = MapOfLabels(training.augmentation(), image, dims);
    if (!map.ok()) return map.status();
    if (*map && schema.labels_size() == 1 &&
        (schema.labels(0).has_mask() || training.loss().supplied()))
      (*map)->padding = IgnoredByLoss(graph);
    maps.push_back(*map);
  }
  return maps;
}

}  // namespace podring

// Turns a model's scores for the pixels of its input into a mask of the whole photo.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>

#include "common/shape.h"
#include "data/formats/images/image.h"
#include "models/metrics/scoring.h"
#include "proto/schema.pb.h"

namespace podring {

class MaskPainter {
 public:
  // `schema` is the data's. The graph PredictsMasks, of at most 256 classes.
  MaskPainter(const proto::Graph& graph, const proto::LossSpec& loss, const proto::Schema& schema);

  // A palette PNG. The scores are interpolated as by torch's bilinear mode before a class is
  // chosen, and what the model did not see is 255. A `photo` without pixels stands for the model's
  // input.
  absl::StatusOr<std::string> Paint(std::span<const float> scores, ImageSize photo) const;

 private:
  Shape shape_;  // Of the scores.
  Scoring scoring_;
  ImageSize input_;
  proto::Resizing resizing_;
};

}  // namespace podring

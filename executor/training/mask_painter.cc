#include "executor/training/mask_painter.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "common/range.h"
#include "data/formats/images/png.h"
#include "data/photos/view.h"
#include "data/transforms/label_maps.h"
#include "models/graph/calls.h"

namespace podring {
namespace {

constexpr uint8_t kUnseen = 255;

// The two scores along one axis that a pixel of the photo lies between.
struct Tap {
  int64_t before = 0;
  int64_t after = 0;
  float weight = 0;  // Of the second.

  float Blend(float first, float second) const { return first + weight * (second - first); }
};

// One axis of a View, whose window has `scores` scores. A pixel outside the window has no tap.
std::vector<std::optional<Tap>> TapsAlong(int photo, int scaled, Range window, int64_t scores) {
  std::vector<std::optional<Tap>> taps(photo);
  for (int pixel = 0; pixel < photo; ++pixel) {
    const double share = ((pixel + 0.5) * scaled / photo - window.begin) / window.size();
    if (share < 0 || share >= 1) continue;
    const double place = std::max(share * scores - 0.5, 0.0);
    const auto before = static_cast<int64_t>(place);
    taps[pixel] = {.before = before,
                   .after = std::min(before + 1, scores - 1),
                   .weight = static_cast<float>(place - before)};
  }
  return taps;
}

Shape ShapeOfScores(const proto::Graph& graph) {
  std::vector<int64_t> dims = PredictionDims(graph);
  if (dims.size() == 2) dims.insert(dims.begin(), 1);
  return ShapeOfDims(dims);
}

}  // namespace

MaskPainter::MaskPainter(const proto::Graph& graph, const proto::LossSpec& loss,
                         const proto::Schema& schema)
    : shape_(ShapeOfScores(graph)), scoring_(ScoringOf(loss, graph)), resizing_(schema.resizing()) {
  const Shape input = AugmentedShape(schema);
  input_ = {.height = input.height, .width = input.width};
  // A lone score is a logit, unless the loss or the last layer says that it is a probability.
  if (scoring_.task != Scoring::Task::kFlags) scoring_.link = Scoring::Link::kSigmoid;
}

absl::StatusOr<std::string> MaskPainter::Paint(std::span<const float> scores,
                                               ImageSize photo) const {
  const bool is_file = photo.area() > 0;
  if (!is_file) photo = input_;
  const auto [source, scaled, window] = FixedView(is_file ? resizing_ : proto::Resizing(), photo);
  const auto rows =
      TapsAlong(photo.height, scaled.height,
                {.begin = window.top, .end = window.top + window.size.height}, shape_.height);
  const auto columns =
      TapsAlong(photo.width, scaled.width,
                {.begin = window.left, .end = window.left + window.size.width}, shape_.width);

  const int64_t classes = shape_.channels;
  std::vector<uint8_t> mask(photo.area(), kUnseen);
  std::vector<float> row(shape_.width * classes);  // [x][class]
  std::vector<double> pixel(classes);
  for (int64_t y = 0; y < photo.height; ++y) {
    if (!rows[y]) continue;
    for (int64_t c = 0; c < classes; ++c) {
      const float* above = &scores[c * shape_.plane() + rows[y]->before * shape_.width];
      const float* below = &scores[c * shape_.plane() + rows[y]->after * shape_.width];
      for (int64_t x = 0; x < shape_.width; ++x)
        row[x * classes + c] = rows[y]->Blend(above[x], below[x]);
    }
    for (int64_t x = 0; x < photo.width; ++x) {
      if (!columns[x]) continue;
      const Tap& tap = *columns[x];
      for (int64_t c = 0; c < classes; ++c)
        pixel[c] = tap.Blend(row[tap.before * classes + c], row[tap.after * classes + c]);
      mask[y * photo.width + x] = static_cast<uint8_t>(scoring_.ClassOf(pixel));
    }
  }
  return EncodePalettePng(mask, photo);
}

}  // namespace podring

#include "driver/job/image_options.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "common/text/flag_checks.h"
#include "common/text/quoted.h"
#include "models/metrics/scoring.h"

namespace podring {
namespace {

constexpr int kMostSide = 4096;

// A side, or a height and a width.
absl::StatusOr<std::vector<int>> ParseSides(std::string_view flag, std::string_view text) {
  std::vector<int> sides;
  for (const std::string_view word : absl::StrSplit(text, absl::ByAnyChar("xX,"))) {
    int& side = sides.emplace_back();
    if (absl::SimpleAtoi(word, &side) && side > 1 && side <= kMostSide && sides.size() <= 2)
      continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("%s needs a side such as 224, or a height and a width such as 224x320, "
                        "from 2 to %d, not %s",
                        flag, kMostSide, Quoted(text)));
  }
  return sides;
}

}  // namespace

absl::Status AddImageFlags(const DataOptions& options, proto::DataSpec& spec) {
  ABSL_RETURN_IF_ERROR(CheckUtf8("--image-folder", options.image_folder));
  spec.set_image_folder(options.image_folder);
  if (!options.resize.empty()) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<int> sides, ParseSides("--resize", options.resize));
    proto::Resizing& resizing = *spec.mutable_resizing();
    if (sides.size() == 1) {
      resizing.set_shorter_side(sides.front());
    } else {
      resizing.set_height(sides.front());
      resizing.set_width(sides.back());
    }
  }
  if (!options.center_crop.empty()) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<int> sides,
                          ParseSides("--center-crop", options.center_crop));
    spec.mutable_resizing()->set_crop_height(sides.front());
    spec.mutable_resizing()->set_crop_width(sides.back());
  }
  return absl::OkStatus();
}

absl::Status CompleteAugmentation(const AugmentationOptions& options, proto::Augmentation& spec) {
  const proto::RandomCrop& crop = spec.random_crop();
  ABSL_RETURN_IF_ERROR(CheckApplies("--min-crop-area", crop.least_area() > 0, crop.side() > 0,
                                    "--random-resized-crop"));
  if (crop.side() == 0) {
    spec.clear_random_crop();
  } else {
    ABSL_RETURN_IF_ERROR(CheckRange("--random-resized-crop", crop.side(), 2, kMostSide));
  }

  std::vector<double> amounts = options.color_jitter;
  if (amounts.size() > 4) {
    return absl::InvalidArgumentError(
        "--color-jitter takes at most four numbers: brightness, contrast, saturation and hue");
  }
  if (amounts.size() == 1) amounts.assign(3, options.color_jitter.front());
  amounts.resize(4);
  constexpr double kMostAmount = 255;  // Which takes the faintest difference to the greatest.
  for (const double amount : amounts)
    ABSL_RETURN_IF_ERROR(CheckRange("each of --color-jitter", amount, 0.0, kMostAmount));
  ABSL_RETURN_IF_ERROR(CheckRange("the hue of --color-jitter", amounts[3], 0.0, 0.5));
  if (std::ranges::max(amounts) == 0) return absl::OkStatus();
  proto::ColorJitter& jitter = *spec.mutable_color_jitter();
  jitter.set_brightness(amounts[0]);
  jitter.set_contrast(amounts[1]);
  jitter.set_saturation(amounts[2]);
  jitter.set_hue(amounts[3]);
  return absl::OkStatus();
}

void PadMasksAsIgnored(const proto::Graph& graph, proto::DataSpec& spec) {
  const std::optional<int> ignored = IgnoredByLoss(graph);
  if (!ignored || !PredictsMasks(graph)) return;
  for (proto::Field& label : *spec.mutable_schema()->mutable_labels())
    label.mutable_mask()->set_ignored(*ignored);
}

}  // namespace podring

// The layouts in which segmentation datasets are published:
//
//   images/ masks/                                     or annotations, labels and the like
//   images/train/ images/val/ masks/train/ masks/val/
//   train_images/ train_masks/ val_images/ val_masks/  or train/ and train_masks/
//   JPEGImages/ SegmentationClass/ ImageSets/Segmentation/train.txt
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <vector>

#include "data/formats/images/masks.h"
#include "storage/storage.h"

namespace podring {

// As in NamedSplits.
struct MaskedSplits {
  std::optional<MaskedImages> train;
  std::optional<MaskedImages> test;
  std::optional<MaskedImages> validation;
};

// None of them if a folder with these entries has no such layout.
absl::StatusOr<MaskedSplits> FindMaskedSplits(const std::vector<storage::Entry>& listing);

}  // namespace podring

// A folder of images, and one of their masks, which have a class for each pixel.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>

#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring {

struct MaskedImages {
  storage::Entry images;
  std::optional<storage::Entry> masks;  // A test split may have none.
  // A text file that names the split's images, one a line, if the folders have other splits too.
  std::optional<storage::Entry> list;
};

// A mask has its image's name, but for the extension and a word such as "_mask". A job that only
// predicts reads no mask.
absl::StatusOr<std::unique_ptr<Source>> OpenMaskedImages(const MaskedImages& folders,
                                                         const ReadOptions& options);

}  // namespace podring

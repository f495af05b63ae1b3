// PNG and JPEG files, in a folder for each class.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string_view>
#include <vector>

#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring {

// `classes` are the folders, in the order of their names. For a test split, `training` describes
// the training split, whose labels and channels it takes.
absl::StatusOr<std::unique_ptr<Source>> OpenImageFolder(const std::vector<storage::Entry>& classes,
                                                        const Description* training,
                                                        const ReadOptions& options);

// Files that are in no class. At least one is named as an image.
absl::StatusOr<std::unique_ptr<Source>> OpenLooseImages(const std::vector<storage::Entry>& files,
                                                        const Description* training);

// Also for a kind of image that cannot be read.
bool IsImageName(std::string_view name);

}  // namespace podring

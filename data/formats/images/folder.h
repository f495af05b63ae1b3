// Image files in a folder for each class, or in no class.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "data/formats/images/files.h"

namespace podring {

// `classes` are the folders, in the order of their names. For a test split, `training` describes
// the training split, whose labels and channels it takes.
absl::StatusOr<std::unique_ptr<Source>> OpenImageFolder(const std::vector<storage::Entry>& classes,
                                                        const Description* training,
                                                        const ReadOptions& options);

// Whether these are classes whose images lie deeper, as in ant/images/0.jpg. Folders that have the
// same several folders in them are not: those are more likely the classes.
absl::StatusOr<bool> AreNestedClasses(const std::vector<storage::Entry>& folders);

// Files that are in no class. At least one is named as an image.
absl::StatusOr<std::unique_ptr<Source>> OpenLooseImages(const std::vector<storage::Entry>& files,
                                                        const Description* training);

}  // namespace podring

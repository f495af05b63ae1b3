// A table that names an image file in each row, beside its labels.
#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "data/formats/source.h"

namespace podring {

// Null if the table is to be read as a table. Paths are relative to ReadOptions::image_folder, or
// else to the table's folder or one within it. A second column of paths gives masks, and a label
// of text gives classes in sorted order.
absl::StatusOr<std::unique_ptr<Source>> OpenListedImages(const Source& table,
                                                         const ReadOptions& options);

}  // namespace podring

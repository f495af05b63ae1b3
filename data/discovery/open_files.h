#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring {

// Opens files as the parts of one dataset. Their first bytes decide the format, as Spark gives its
// parts no extension. Returns no sources if all are empty.
absl::StatusOr<Splits> OpenFiles(std::vector<storage::Entry> files, const ReadOptions& options);

}  // namespace podring

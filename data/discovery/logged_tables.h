// Tables whose rows a log decides: Delta, Hudi, Iceberg and the output of a Spark stream. Their
// folders keep the files of overwritten, deleted and uncommitted rows beside the live ones.
#pragma once

#include <absl/status/status.h>

#include <span>
#include <string>

#include "storage/storage.h"

namespace podring {

// INVALID_ARGUMENT, naming the kind, if the listed folder is such a table or holds files of one.
absl::Status RefuseLoggedTable(const std::string& folder, std::span<const storage::Entry> listing);

}  // namespace podring

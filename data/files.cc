#include "data/files.h"

#include <absl/strings/str_cat.h>

#include "data/storage/location.h"
#include "data/storage/uri.h"

namespace podring {

namespace fs = std::filesystem;

absl::StatusOr<fs::path> LocalPath(std::string_view uri) {
  const storage::Location location(uri);
  if (!location.local()) {
    return storage::BadFile(
        uri, absl::StrCat(location.scheme, ":// is not supported; give a local path or file://"));
  }
  if (location.path.empty()) {
    return absl::InvalidArgumentError("the path is empty; give a local path");
  }
  return fs::path(uri.substr(location.origin.size()));
}

}  // namespace podring

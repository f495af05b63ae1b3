// Public datasets, by name.
#pragma once

#include <absl/status/status.h>

#include <filesystem>
#include <string>

namespace podring {

struct FetchOptions {
  std::string name;
  std::filesystem::path output;  // A folder, created if need be.
  std::string mirror;            // The URL of a folder with the same files. Empty: the makers'.
  bool overwrite = false;
};

// Downloads the dataset's files and checks them against the sums that its makers publish.
// INVALID_ARGUMENT, listing the datasets, if there is none of this name; otherwise it fails as
// DownloadFiles in data/fetch/download.h does.
absl::Status FetchDataset(const FetchOptions& options);

}  // namespace podring

#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <optional>

namespace podring {

// Where a dataset's IDX files are.
struct IdxFolder {
  struct Pair {
    std::filesystem::path images;
    std::filesystem::path labels;
  };

  Pair train;
  std::optional<Pair> test;
};

// Looks in `root`, then where torchvision puts the files: FashionMNIST/raw, or else the only raw or
// NAME/raw that has any. Names are {train,t10k,test}-{images-idx3,labels-idx1}-ubyte[.gz] in any
// letter case, with dots or dashes. An unpacked copy is preferred, as it loads faster.
absl::StatusOr<IdxFolder> FindIdxFolder(const std::filesystem::path& root);

}  // namespace podring

// Samples that are each an image file, wherever their labels come from.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring {

// Also for a kind of image that cannot be read.
bool IsImageName(std::string_view name);

struct ImageFile {
  storage::Entry entry;
  std::string name;  // Its path within the split.
};

struct ImageListing {
  std::vector<ImageFile> files;
  int64_t other_files = 0;
  std::string first_other_file;

  // Adds the images among the entries and in all folders below, in the order of torchvision's
  // ImageFolder. Their names begin with `prefix`.
  absl::Status Add(const std::vector<storage::Entry>& entries, const std::string& prefix = "");
  absl::Status AddFolder(const storage::Entry& folder, const std::string& prefix = "");
};

// Whether it has an image at any depth.
absl::StatusOr<bool> HasImages(const storage::Entry& folder);

// What each of a description's columns is read from.
struct ImageSamples {
  ImageListing images;                       // For the column whose role is kSamples.
  std::vector<ImageFile> masks;              // For any that is a mask.
  std::vector<std::vector<double>> numbers;  // For the others: by column, as [sample][value].
  RawBatch table;                            // All columns as stored, if a table has them.
};

// Completes the description. A test split takes the size and channels of `training`.
absl::StatusOr<std::unique_ptr<Source>> OpenImageFiles(Description description,
                                                       ImageSamples samples,
                                                       const Description* training);

}  // namespace podring

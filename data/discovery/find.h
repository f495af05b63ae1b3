// From a URI to the files of each split, by the layouts that people and their tools leave.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/source.h"
#include "proto/data.pb.h"
#include "storage/storage.h"

namespace podring {

struct FoundSplit {
  std::unique_ptr<Source> source;  // Null if there is no such split.
  std::optional<proto::Manifest> manifest;

  // The source's description, with what the manifest records.
  Description Describe() const;
  // Gives its columns the dims that they were prepared with, which their format may have lost.
  absl::Status RestoreDims(Description& description) const;
};

struct Found {
  FoundSplit train;
  FoundSplit test;
  // Set if a validation split lies beside those two. It adds to the `files` of the search.
  std::function<absl::StatusOr<FoundSplit>()> open_validation;
  std::vector<std::string> notes;  // What was concluded from names alone.
};

// Adds to a fault in a split that nobody named how to do without it. `split` is "test" or
// "validation".
absl::Status AsGuess(const absl::Status& error, std::string_view split = "test");

// The training split at `uri`. With `want_test`, also a test split within it, or beside it if its
// name has the word "train". WantedSplit::kTest never looks beside it, and may give a test
// split alone. With kAny, such a split takes the training split's place.
// Both functions add what they take for the dataset's files and folders to `files`.
absl::StatusOr<Found> FindDataset(const std::string& uri, const ReadOptions& options,
                                  bool want_test, std::vector<storage::Entry>& files);

// The test split at `uri`, or all of it if it is not divided.
absl::StatusOr<FoundSplit> FindTestSplit(const std::string& uri, const ReadOptions& options,
                                         const Description& training,
                                         std::vector<storage::Entry>& files);

}  // namespace podring

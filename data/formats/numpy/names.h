// Tells features from labels, and one split from the other, by the names of arrays or their files:
// x_train, trainY, test-images, val_labels, data, target, arr_0. Errors do not name the file.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace podring {

// The arrays of one split, by their indices among the names.
struct ArrayChoice {
  struct Array {
    int index = 0;
    std::string name;  // Without the split's, and without a file's extension.
  };

  std::vector<Array> arrays;
  std::optional<int> features;  // If the names tell.
  std::optional<int> labels;    // Likewise.
};

struct ArrayChoices {
  // At least one of the first two is set.
  std::optional<ArrayChoice> train;
  std::optional<ArrayChoice> test;
  std::optional<ArrayChoice> validation;  // Only beside a test split. Otherwise it is that.
};

// `labels_name`, unless empty, is that of the training labels, or is no array's.
absl::StatusOr<ArrayChoices> ChooseArrays(std::span<const std::string> names,
                                          std::string_view labels_name);

// Chooses the labels for the given features.
absl::StatusOr<ArrayChoice> ChooseLabels(std::span<const std::string> names, int features,
                                         std::string_view labels_name);

bool IsNamedAsLabels(std::string_view name);

// Whether it names both a split and a role, as x_train and test_labels do.
bool IsNamedAsSplitArray(std::string_view name);

}  // namespace podring

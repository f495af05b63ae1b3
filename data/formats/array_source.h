#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "data/formats/array_file.h"
#include "data/formats/source.h"

namespace podring {

// An array with the features of a sample in each row, and where the labels are.
struct LabelledArray {
  ArrayFile features;
  std::optional<ArrayFile> labels;  // A number or a one-hot row for each sample.
  int64_t label_column = 0;         // If there are no `labels`. The features are then a matrix.
};

// A Table if the arrays are seekable, and otherwise a source of one piece. Fills in what the arrays
// say of the `description`.
absl::StatusOr<std::unique_ptr<Source>> OpenArraySource(LabelledArray arrays,
                                                        Description description);

}  // namespace podring

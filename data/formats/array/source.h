#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "data/formats/array/file.h"
#include "data/formats/source.h"

namespace podring {

// An array with the features of a sample in each row, and where the labels are.
struct LabelledArray {
  ArrayFile features;
  LabelKind kind = LabelKind::kClasses;
  // One of these is set for classes and numbers. Labels of other kinds may have a column to skip.
  std::optional<ArrayFile> labels;      // A class may be a one-hot row.
  std::optional<int64_t> label_column;  // The features are then a matrix.
};

// A RandomAccessSource if the arrays are seekable, and otherwise a source of one piece. Fills in
// what the arrays say of the `description`.
absl::StatusOr<std::unique_ptr<Source>> OpenArraySource(LabelledArray arrays,
                                                        Description description);

}  // namespace podring

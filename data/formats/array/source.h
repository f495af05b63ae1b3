// Arrays that each have a row for every sample, as the columns of a source.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "data/formats/array/file.h"
#include "data/formats/source.h"

namespace podring {

struct ArrayColumn {
  ArrayFile array;
  std::string name;
  Column::Role role = Column::Role::kUnsaid;
  // If set, the array is a matrix, and this is only that one of its columns, or all the others.
  std::optional<int64_t> label_at;
};

// A RandomAccessSource if the arrays are seekable, and otherwise a source of one piece. The first
// has the number of samples. Fills in what the arrays say of the `description`.
absl::StatusOr<std::unique_ptr<Source>> OpenArraySource(
    std::vector<ArrayColumn> arrays, Description description,
    Column::Channels channels = Column::Channels::kUnknown);

}  // namespace podring

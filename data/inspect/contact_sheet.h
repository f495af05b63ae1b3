#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "common/shape.h"
#include "data/inspect/statistics.h"

namespace podring {

// A PNG of the examples, with a row for each class that has any. Floats are stretched from their
// least to their most. Three channels or more show as red, green and blue.
absl::StatusOr<std::string> ContactSheet(const Statistics& statistics, const Shape& shape);

}  // namespace podring

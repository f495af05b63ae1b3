// The built-in models.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>
#include <vector>

#include "common/shape.h"
#include "models/graph/model.h"

namespace podring {

std::vector<std::string_view> ZooNames();

// INVALID_ARGUMENT, listing the models, if there is none of this name.
absl::Status CheckZooName(std::string_view name);

// The named model, sized for a dataset. INVALID_ARGUMENT if the images do not fit it.
absl::StatusOr<Model> ZooModel(std::string_view name, const Shape& input, int classes);

}  // namespace podring

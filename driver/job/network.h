#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "models/graph/model.h"
#include "podring/podring.h"

namespace podring {

// Sizes a user's network for a dataset, as ZooModel does the zoo's.
struct NetworkBuilder {
  std::string name;
  Network::Definition definition;

  absl::StatusOr<Model> operator()(const Shape& input, int outputs) const;
};

}  // namespace podring

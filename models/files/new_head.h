// Starting from weights that were trained for other classes.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/cord.h>

#include <string>
#include <vector>

#include "models/graph/model.h"
#include "models/graph/weights.h"

namespace podring {

struct NewHead {
  absl::Cord weights;  // A safetensors file for the whole model.
  // Modules: those of the model that start afresh, and those of the file that the model lacks.
  std::vector<std::string> fresh;
  std::vector<std::string> dropped;
};

// Takes the head from `own`, and the rest from the safetensors file `bytes`.
//
// A layer is a module with tensors of its own. The head is the last layer that prediction runs, and
// a few before it if the file has none like them. Any other difference means a file of another
// model, and is a one-line INVALID_ARGUMENT, written to follow "FILE: ".
absl::StatusOr<NewHead> ReplaceHead(const absl::Cord& bytes, const Model& model,
                                    const Weights& own);

}  // namespace podring

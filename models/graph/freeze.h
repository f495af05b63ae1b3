// Keeps part of a model as it is while the rest trains.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "proto/graph.pb.h"

namespace podring {

// Does what requires_grad=False does to the chosen parameters, and eval() to their batch norms.
//
// `patterns` has commas between them. Each names variables as Matches does, or a module with all
// that it contains. One that starts with ! takes its variables out again, and a list that starts so
// starts from all. INVALID_ARGUMENT if a pattern matches nothing, or nothing is left to train.
absl::StatusOr<proto::Graph> Freeze(proto::Graph graph, std::string_view patterns);

}  // namespace podring

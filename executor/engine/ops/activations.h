#pragma once

#include <optional>

#include "executor/engine/kernels/kernels.h"
#include "proto/graph.pb.h"

namespace podring::tuned {

// None unless the call is an activation function that the kernels have.
std::optional<kernels::Activation> ActivationOf(const proto::Call& call);

}  // namespace podring::tuned

#pragma once

#include <absl/status/statusor.h>

#include "executor/training/workspace.h"

namespace podring {

// Times training steps on noise, with every replica on this executor. Each figure is a median. The
// model's stages come after one for the batch, and before one each for the loss and the optimizer.
absl::StatusOr<proto::Explained> Explain(const proto::Explain& command, const Resources& resources);

}  // namespace podring
